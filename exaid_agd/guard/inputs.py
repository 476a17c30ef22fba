"""Whatever the user has (tensors, arrays, a Dataset or a folder) as rows of pixels and labels."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.checks import checked_pixels
from exaid_agd.classifier.observed import predictions_of
from exaid_agd.data.class_names import map_folders
from exaid_agd.data.decode import Preprocessing, upright_rgb
from exaid_agd.data.images import ImageSet
from exaid_agd.data.sources import class_folders, common_size, decode_all, image_files
from exaid_agd.errors import InputError, require
from exaid_agd.text import printable

log = logging.getLogger(__name__)
type Size = int | Sequence[int] | Preprocessing | None
IMAGE_KEYS, LABEL_KEYS = ("pixel_values", "image", "img"), ("label", "labels")


@dataclass(frozen=True)
class Offered:
    """Images that are read only when their rows are asked for."""

    count: int
    read: Callable[[Tensor], tuple[Tensor, Tensor | None]]  # From rows to pixels and any labels.
    preprocessing: Preprocessing
    labelled: bool
    class_names: Sequence[str] | None = None
    unreadable: set[int] = field(default_factory=set)  # Rows that `read` has had to leave out.

    def take(self, classifier: Classifier, rows: Tensor, predict: bool = True) -> ImageSet:
        """Without labels, the classifier's predictions stand in, unless none are wanted."""
        pixels, labels = self.read(rows)
        rows = _without(rows, self.unreadable)
        pixels = checked_pixels(pixels).cpu().contiguous()
        if len(broken := rows[~pixels.flatten(1).isfinite().all(1)]):
            raise InputError(f"Image {int(broken[0])} has NaN or infinite pixels.")
        images = ImageSet(pixels, torch.zeros_like(rows) if labels is None else labels)
        if labels is None and predict:
            return ImageSet(pixels, predictions_of(classifier, images))
        return images


def _without(rows: Tensor, excluded: set[int]) -> Tensor:
    return rows[~torch.isin(rows, rows.new_tensor(list(excluded)))]


def offer(
    classifier: Classifier, images: Any, labels: Any, size: Size, classes: Sequence[str] | None
) -> Offered:
    if isinstance(images, str | os.PathLike):
        require(labels is None, "A folder's labels come from its class folders. Pass none.")
        return _folder(classifier, Path(images).expanduser(), size, classes)
    require(
        hasattr(images, "__getitem__")
        and hasattr(images, "__len__")
        and not isinstance(images, DataLoader | IterableDataset | Mapping),
        "Images must be a tensor, an array, a folder, or a Dataset with a length, "
        f"not a {type(images).__name__}. For a DataLoader, pass its .dataset.",
    )
    require(len(images), "There are no images.")
    is_array = isinstance(images, Tensor | np.ndarray)
    offered = _array(images, size) if is_array else _dataset(classifier, images, size)
    outputs = classifier.engine(offered.preprocessing.shape).classes
    require(
        classes is None or len(classes) == outputs,
        f"The class list has {len(classes or ())} names, but the model has {outputs} outputs.",
    )
    given = None if labels is None else _checked_labels(labels, len(images), outputs)

    def read(rows: Tensor) -> tuple[Tensor, Tensor | None]:
        pixels, own = offered.read(rows)
        if given is not None:
            return pixels, given[rows]
        return pixels, None if own is None else _checked_labels(own, len(rows), outputs)

    labelled = offered.labelled or given is not None
    return replace(offered, read=read, labelled=labelled, class_names=classes)


def _checked_labels(labels: Any, count: int, outputs: int) -> Tensor:
    try:
        values = (labels if isinstance(labels, Tensor) else torch.tensor(np.array(labels))).cpu()
    except (TypeError, ValueError) as error:
        raise InputError("Labels must be the numbers of the model's outputs.") from error
    require(
        values.shape in ((count,), (count, 1)),
        f"{count} images need as many labels, one class number each, not {tuple(values.shape)}.",
    )
    whole = values.flatten().long()
    require((whole == values.flatten()).all(), "Labels must be whole numbers.")
    require(
        whole.min() >= 0 and whole.max() < outputs,
        f"The labels run from {int(whole.min())} to {int(whole.max())}, but the model has "
        f"{outputs} outputs, numbered 0 to {outputs - 1}.",
    )
    return whole


def _sides(size: int | Sequence[int]) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size]
    require(len(sides) in (1, 2), f"The size must be a number or (height, width), not {size}.")
    return sides[0], sides[-1]


def _for_pixels(shape: Sequence[int], size: Size) -> Preprocessing:
    """How files are to be read later, for a guard that is fitted on tensors of this shape."""
    channels, height, width = shape[-3:]
    if not isinstance(size, Preprocessing):
        size = Preprocessing(*_sides(size or (height, width)), channels)
    require(
        size.shape == (channels, height, width),
        f"The images are shaped {(channels, height, width)}, and {size.shape} is needed. "
        "Only files and PIL images are resized.",
    )
    return size


def preprocessing_for(classifier: Classifier, size: int | Sequence[int]) -> Preprocessing:
    """In colour, unless the model takes only grey."""
    errors = []
    for channels in (3,) if len(classifier.plain.mean) == 3 else (3, 1):
        try:
            classifier.engine((candidate := Preprocessing(*_sides(size), channels)).shape)
        except InputError as error:
            if not error.__cause__:  # The model ran, so the shape is not what is wrong.
                raise
            errors.append(str(error))
        else:
            return candidate
    raise InputError(". ".join(errors))


def _array(images: Any, size: Size) -> Offered:
    def read(rows: Tensor) -> tuple[Tensor, None]:
        return checked_pixels(images[rows if isinstance(images, Tensor) else rows.numpy()]), None

    checked_pixels(images[:256])
    return Offered(len(images), read, _for_pixels(images.shape, size), labelled=False)


def _dataset(classifier: Classifier, dataset: Any, size: Size) -> Offered:
    first, first_label = _image_and_label(dataset[0])
    if not isinstance(first, Image.Image):
        preprocessing = _for_pixels(_pixels_of(first).shape, size)
    elif isinstance(size, Preprocessing):
        preprocessing = size
    else:
        preprocessing = preprocessing_for(classifier, size or upright_rgb(first).size[::-1])

    def read(rows: Tensor) -> tuple[Tensor, Any]:
        pixels, labels = [], []
        for row in rows.tolist():
            image, label = _image_and_label(dataset[row])
            if isinstance(image, Image.Image):
                image = upright_rgb(image)
                fits = size or image.size == (preprocessing.width, preprocessing.height)
                require(fits, "The images differ in size. Give the model's input size (size=).")
                image = preprocessing.apply(image)
            pixels.append(_pixels_of(image))
            labels.append(label.tolist() if isinstance(label, Tensor) else label)
            require(
                (pixels[-1].shape, pixels[-1].dtype) == (preprocessing.shape, pixels[0].dtype),
                f"Image {row} of the dataset differs from the others in shape or type.",
            )
        return torch.stack(pixels), None if first_label is None else labels

    return Offered(len(dataset), read, preprocessing, labelled=first_label is not None)


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        image, label = (
            next((item[k] for k in ks if k in item), None) for ks in (IMAGE_KEYS, LABEL_KEYS)
        )
        require(image is not None, f"A dataset's items need one of the keys {IMAGE_KEYS}.")
        return image, label
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _pixels_of(image: Any) -> Tensor:
    require(
        isinstance(image, Tensor | np.ndarray),
        f"A dataset's images must be tensors, arrays or PIL images, not {type(image).__name__}.",
    )
    return checked_pixels(image[None])[0]


def _folder(
    classifier: Classifier, folder: Path, size: Size, classes: Sequence[str] | None
) -> Offered:
    files = image_files(folder)
    if not isinstance(size, Preprocessing):
        size = preprocessing_for(classifier, size or common_size(files, "input size (--size)"))
    outputs = classifier.engine(size.shape).classes
    folders = class_folders(folder, files)
    numbers = map_folders(sorted(set(folders or ())), outputs, classes)
    labels = torch.tensor([numbers[name] for name in folders] if folders else [0] * len(files))
    if classes is None and len(numbers) == outputs:
        classes = sorted(numbers, key=numbers.__getitem__)

    unreadable: set[int] = set()

    def skip(row: int, error: InputError) -> None:
        if row not in unreadable:
            log.warning("Skipping %s", printable(str(error)))
        unreadable.add(row)

    def read(rows: Tensor) -> tuple[Tensor, Tensor | None]:
        pixels = decode_all(rows, lambda row: (str(files[row]), files[row]), size, skip)
        return pixels, labels[_without(rows, unreadable)] if folders else None

    return Offered(len(files), read, size, bool(folders), classes, unreadable)
