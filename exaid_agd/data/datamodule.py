"""Lightning's view of tensors in memory."""

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler

type Batch = tuple[Tensor, ...]


class _Rows(Dataset[Batch]):
    """Fetches a whole batch with one indexing operation, where a DataLoader would stack rows."""

    def __init__(self, columns: Batch) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitems__(self, rows: list[int]) -> Batch:
        return tuple(column[rows] for column in self.columns)


class TensorDataModule(pl.LightningDataModule):
    """Shuffled batches of aligned tensors, such as images and their labels."""

    def __init__(self, *columns: Tensor, batch_size: int) -> None:
        super().__init__()
        self.rows = _Rows(columns)
        self.batch_size = batch_size

    def train_dataloader(self) -> DataLoader[Batch]:
        # A short last batch would give batch norm poor statistics.
        whole_only = len(self.rows) > self.batch_size
        return DataLoader(
            self.rows,
            self.batch_size,
            sampler=RandomSampler(self.rows),
            collate_fn=tuple,
            drop_last=whole_only,
            # The loader's draw for its workers would shift the global generator, but not on resume.
            generator=torch.Generator(),
        )
