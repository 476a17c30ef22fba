"""From an image file to the 8-bit pixels that the classifier sees."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from exaid_agd.data.images import to_bytes
from exaid_agd.errors import InputError, require, require_between, require_choice, require_count
from exaid_agd.process_wide import ProcessWide

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF")
MOST_PIXELS = 80_000_000
LONGEST_SIDE = 4096  # Of the classifier's input.

type FileLike = Path | BinaryIO


@dataclass(frozen=True)
class Preprocessing:
    """An image of the right size is left alone. Any other is resized to it: whole, or, with
    `crop`, so that the middle `crop` of its shorter side fills it, as timm's models expect."""

    height: int
    width: int
    channels: int = 3
    crop: float | None = None
    interpolation: str = "bilinear"
    squash: bool = False  # Takes `crop` of each side, whatever that does to the proportions.

    def __post_init__(self) -> None:
        for name, side in (("height", self.height), ("width", self.width)):
            require_count(f"The image {name}", side)
            require_between(f"The image {name}", side, 1, LONGEST_SIDE)
        require_between("crop", 1 if self.crop is None else self.crop, 0.1, 1)
        require_choice("interpolation", self.interpolation, ("nearest", "bilinear", "bicubic"))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def load(self, file: FileLike) -> Tensor:
        """The file as uint8 (channels, height, width). Raises InputError if it cannot be read."""
        return self.apply(read_image(file))

    def apply(self, image: Image.Image) -> Tensor:
        require_choice("number of channels for an image file", self.channels, (1, 3))
        image = image.convert("L" if self.channels == 1 else "RGB")
        if image.size != (self.width, self.height):
            resample = Image.Resampling[self.interpolation.upper()]
            image = image.resize((self.width, self.height), resample, self._box(*image.size))
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)

    def _box(self, width: int, height: int) -> tuple[float, float, float, float] | None:
        if self.crop is None:
            return None
        zooms = (width / self.width, height / self.height)
        across, down = (self.crop * (zoom if self.squash else min(zooms)) for zoom in zooms)
        left, top = max(0, width - across * self.width) / 2, max(0, height - down * self.height) / 2
        return left, top, width - left, height - top


@ProcessWide
@contextmanager
def _refusing_truncated() -> Iterator[None]:
    """Training code often lets truncated files through, and a user's model may import it."""
    saved, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = saved


def read_image(file: FileLike) -> Image.Image:
    """The file's pixels, upright, as 8-bit RGB. Alpha is dropped."""
    try:
        require(not isinstance(file, Path) or file.is_file(), "missing, or not a file")
        with _refusing_truncated, Image.open(file, formats=FORMATS) as image:
            require(
                image.width * image.height <= MOST_PIXELS,
                f"too large: {image.width}x{image.height} is over {MOST_PIXELS:,} pixels",
            )
            # A camera's JPEG may carry previews. Other frames could be what a model is shown.
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            require(frames == 1, f"holds {frames} frames; save the one to judge by itself")
            return upright_rgb(image)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"too large: over {MOST_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError("not a readable PNG, JPEG, WebP, BMP or TIFF image") from error
    except Exception as error:  # Pillow's decoders raise many kinds of error on a damaged file.
        raise InputError(f"cannot be read: {error}") from error


def is_readable_format(path: Path) -> bool:
    """By its first bytes. A file that cannot be opened counts, so that it fails, not vanishes."""
    try:
        with Image.open(path, formats=FORMATS) if path.is_file() else nullcontext() as image:
            return image is not None
    except UnidentifiedImageError:
        return False
    except Exception:
        return True


def upright_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    # Pillow's own conversion would clip these at 255 rather than scale them.
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.asarray(image)
        require(np.isfinite(values).all(), "has NaN or infinite pixels")
        require(((values >= 0) & (values <= 1)).all(), "has float pixels outside [0, 1]")
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    require(image.mode != "I", "has signed or 32-bit integer pixels, whose range is unknown")
    image.info.pop("transparency", None)
    return image.convert("RGB")


def to_pillow(pixels: Tensor) -> Image.Image:
    """From one grey or RGB image (C, H, W)."""
    return Image.fromarray(to_bytes(pixels).cpu().permute(1, 2, 0).squeeze(2).numpy())
