"""The named datasets, from the network or from a local copy in any of three layouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from exaid_agd.data.class_names import PUBLISHED_NAMES, map_folders
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.images import ImageSet
from exaid_agd.data.parquet import parquet_source
from exaid_agd.data.sources import Source, class_folders, file_source, image_files, item_source
from exaid_agd.data.splits import fixed_shuffle
from exaid_agd.errors import InputError, require
from exaid_agd.imports import import_named, names_code

TORCHVISION_MARKERS = {"cifar10": "cifar-10-batches-py", "svhn": "train_32x32.mat"}
LARGE = (*TORCHVISION_MARKERS, "imagenet")
NAMES = ("digits", *LARGE, "folder")


@dataclass(frozen=True)
class Dataset:
    """Rows count through the training part, and then through the test part, if there is one."""

    source: Source
    test_start: int | None = None
    class_names: Sequence[str] = ()  # Empty where the classes have only numbers.

    @classmethod
    def of(cls, train: Source, test: Source | None = None) -> "Dataset":
        return cls(train) if test is None else cls(train.followed_by(test), len(train))

    @property
    def classes(self) -> int:
        return int(self.source.labels.max()) + 1


def load_dataset(
    name: str, path: Path | None, preprocessing: Preprocessing, downloads: Path
) -> Dataset:
    dataset = _load(name, path, preprocessing, downloads)
    if name in PUBLISHED_NAMES and not dataset.class_names:
        return replace(dataset, class_names=PUBLISHED_NAMES[name]())
    return dataset


def _load(name: str, path: Path | None, preprocessing: Preprocessing, downloads: Path) -> Dataset:
    if names_code(name):
        made = import_named(name)(*filter(None, [path]))
        sets = made if isinstance(made, tuple) and len(made) == 2 else [made]
        return Dataset.of(*(item_source(each, preprocessing) for each in sets))
    if path is None and name == "digits":
        digits = load_digits()
        return Dataset(Source.of(digits.pixels, digits.labels))
    if path is None:
        return _download(name, downloads)
    if marker := TORCHVISION_MARKERS.get(name):
        for root in (path, path.parent):
            if (root / marker).exists() and path in (root, root / marker):
                return _torchvision(name, root, download=False)
    parts = {part: sorted(path.rglob(f"{part}-*.parquet")) for part in ("train", "test")}
    if name == "imagenet":  # Its test part has no labels.
        parts["test"] = sorted(path.rglob("validation-*.parquet")) or parts["test"]
    if any(parts.values()):
        dataset = Dataset.of(*(parquet_source(f, preprocessing) for f in parts.values() if f))
        require((dataset.source.labels >= 0).all(), f"{path} has rows without a label.")
        return dataset
    return _folders(path, preprocessing, name == "imagenet")


def load_digits() -> ImageSet:
    from sklearn import datasets

    digits = datasets.load_digits()
    pixels = (torch.tensor(digits.images) * 255 / 16).round().to(torch.uint8)[:, None]
    order = fixed_shuffle(len(pixels))  # The file is ordered by writer.
    return ImageSet(pixels[order], torch.tensor(digits.target)[order])


def _download(name: str, root: Path) -> Dataset:
    try:
        return _torchvision(name, root, download=True)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Could not download {name} ({error}). Point at a local copy with dataset.path=FOLDER: "
            "a torchvision folder, Parquet files in Hugging Face's layout, or one folder per class."
        ) from error


def _torchvision(name: str, root: Path, download: bool) -> Dataset:
    """torchvision checks each file's checksum before it unpickles CIFAR-10's."""
    from torchvision import datasets

    parts = []
    for split in ("train", "test"):
        if name == "cifar10":
            cifar = datasets.CIFAR10(root, train=split == "train", download=download)
            pixels, labels = torch.from_numpy(cifar.data).permute(0, 3, 1, 2), cifar.targets
        else:
            svhn = datasets.SVHN(root, split=split, download=download)
            pixels, labels = torch.from_numpy(svhn.data), svhn.labels
        parts.append(Source.of(pixels, torch.as_tensor(labels)))
    return Dataset.of(*parts)


def _folders(path: Path, preprocessing: Preprocessing, is_imagenet: bool) -> Dataset:
    """Class folders, directly or under `train` and one of `test` and `val`."""
    roots = [path]
    if (path / "train").is_dir():
        order = ("train", "val", "test") if is_imagenet else ("train", "test", "val")
        roots = [path / part for part in order if (path / part).is_dir()][:2]
    listed = []
    for root in roots:
        files = image_files(root)
        folders = class_folders(root, files)
        if folders is None:
            raise InputError(f"{root} has no class folders, and experiments need labels.")
        listed.append((files, folders))
    names = sorted({folder for _, folders in listed for folder in folders})
    require(len(names) > 1, f"{path} has only one class folder.")
    classes = {name: index for index, name in enumerate(names)}  # As ImageFolder has it.
    if is_imagenet:  # The pretrained models fix the order, even for a subset of the classes.
        from timm.data.imagenet_info import ImageNetInfo

        known = ImageNetInfo().label_names()
        classes = map_folders(names, len(known), known if set(names) <= set(known) else None)
    parts = (
        file_source(files, torch.tensor([classes[folder] for folder in folders]), preprocessing)
        for files, folders in listed
    )
    return replace(Dataset.of(*parts), class_names=() if is_imagenet else names)
