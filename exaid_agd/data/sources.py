"""Collections of images that are decoded only when their rows are asked for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from exaid_agd.data import spill
from exaid_agd.data.decode import FileLike, Preprocessing, read_image, upright_rgb
from exaid_agd.data.files import looks_like_image, raise_error, walk
from exaid_agd.data.images import ImageSet, to_bytes, to_float
from exaid_agd.errors import InputError, require


@dataclass(frozen=True)
class Source:
    labels: Tensor
    read: Callable[[Tensor], Tensor]  # From row numbers to pixels.

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> ImageSet:
        return ImageSet(self.read(rows), self.labels[rows])

    @classmethod
    def of(cls, pixels: Tensor, labels: Tensor) -> "Source":
        return cls(labels.long(), lambda rows: pixels[rows].contiguous())

    def followed_by(self, other: "Source") -> "Source":
        def read(rows: Tensor) -> Tensor:
            ours = rows < len(self)
            first, second = self.read(rows[ours]), other.read(rows[~ours] - len(self))
            if not len(first) or not len(second):
                return first if len(first) else second
            pixels = spill.empty((len(rows), *first.shape[1:]), first.dtype)
            pixels[ours], pixels[~ours] = first, second
            return pixels

        return Source(torch.cat([self.labels, other.labels]), read)


def decode_all(
    rows: Tensor,
    locate: Callable[[int], tuple[str, FileLike]],
    preprocessing: Preprocessing,
    skip: Callable[[int, InputError], None] | None = None,
) -> Tensor:
    """`locate` gives a row's name, for errors, and its file. With `skip`, a row that cannot be
    read is reported there and left out."""
    pixels, count = spill.empty((len(rows), *preprocessing.shape), torch.uint8), 0
    for row in tqdm(rows.tolist(), "reading", leave=False, disable=None):
        name, file = locate(row)
        try:
            pixels[count] = preprocessing.load(file)
            count += 1
        except InputError as error:
            named = InputError(f"{name}: {error}.")
            if not skip:
                raise named from error
            skip(row, named)
    return pixels[:count]


def image_files(folder: Path) -> list[Path]:
    """The images below `folder`, less those in hidden folders such as .ipynb_checkpoints."""
    require(folder.is_dir(), f"{folder} is not a folder.")
    files = [
        file
        for file in walk(folder, raise_error)
        if looks_like_image(file)
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    require(files, f"{folder} holds no images.")
    return files


def class_folders(folder: Path, files: Sequence[Path]) -> list[str] | None:
    """Each file's top subfolder, or None if the folder is flat."""
    loose = [file for file in files if file.parent == folder]
    if len(loose) == len(files):
        return None
    if loose:
        raise InputError(
            f"{folder} mixes class folders with loose images, such as {loose[0].name}. "
            "Put every image in a class folder, or none."
        )
    return [file.relative_to(folder).parts[0] for file in files]


def file_source(files: Sequence[Path], labels: Tensor, preprocessing: Preprocessing) -> Source:
    def locate(row: int) -> tuple[str, FileLike]:
        return str(files[row]), files[row]

    return Source(labels, lambda rows: decode_all(rows, locate, preprocessing))


def common_size(files: Sequence[Path], option: str) -> tuple[int, int]:
    """The (height, width) that a sample of the files all have."""
    sizes = set()
    for file in files[:: max(1, len(files) // 50)]:
        with suppress(InputError):  # A damaged file is reported when it is wanted.
            sizes.add(read_image(file).size[::-1])
    require(sizes, f"None of the images can be read, starting with {files[0]}.")
    shown = ", ".join(f"{height}x{width}" for height, width in sorted(sizes)[:3])
    require(len(sizes) == 1, f"The images differ in size ({shown}). Give the model's {option}.")
    return sizes.pop()


def item_source(items: Any, preprocessing: Preprocessing) -> Source:
    """A torch Dataset of (image, label). Images are PIL's, or CHW as uint8 or in [0, 1]."""

    def pixels_of(row: int) -> Tensor:
        image = items[row][0]
        if isinstance(image, Image.Image):
            return preprocessing.apply(upright_rgb(image))
        image = torch.as_tensor(image)
        scaled = to_float(image)
        require(
            image.shape == preprocessing.shape and scaled.min() >= 0 and scaled.max() <= 1,
            f"Image {row} of the dataset must lie in [0, 1], not be normalised, and be shaped as "
            f"dataset.channels and size say, {preprocessing.shape}. It is {tuple(image.shape)}.",
        )
        return to_bytes(image)

    def read(rows: Tensor) -> Tensor:
        pixels = spill.empty((len(rows), *preprocessing.shape), torch.uint8)
        for place, row in enumerate(rows.tolist()):
            pixels[place] = pixels_of(row)
        return pixels

    return Source(torch.tensor([int(items[row][1]) for row in range(len(items))]), read)
