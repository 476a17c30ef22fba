"""The Lightning datamodule that turns clean and attacked images into AGD's feature vectors."""

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from exaid_agd.detectors.detector import Detector, FitData
from exaid_agd.detectors.tools.examples import feature_table


class FeatureDataModule(pl.LightningDataModule):
    """Correctly classified clean images are labelled 0, and successful attacks 1.

    Each set's features go through `data.cache`, so another fit on the same set reuses them.
    """

    features: Tensor
    attacked: Tensor

    def __init__(self, detector: Detector, data: FitData) -> None:
        super().__init__()
        self.detector, self.data = detector, data

    def setup(self, stage: str = "fit") -> None:
        detector, data = self.detector, self.data
        self.features, self.attacked = feature_table(
            detector.classifier, data, lambda s: detector.features_of(s, data.cache)["features"]
        )

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        """One batch, since a forest learns from all rows at once."""
        return DataLoader(
            TensorDataset(self.features, self.attacked),
            len(self.features),
            generator=torch.Generator(),
        )
