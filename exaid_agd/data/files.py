"""Finding image files in folders."""

import mimetypes
import os
from collections.abc import Callable, Iterator
from pathlib import Path

# Image types that the standard library's table lacks on some systems.
OTHER_IMAGE_SUFFIXES = {".webp", ".jfif", ".avif", ".heic", ".heif", ".jxl", ".dib", ".apng"}


def looks_like_image(path: Path) -> bool:
    """By its name. Formats that cannot be read count too, so that they fail rather than vanish."""
    if path.name.startswith("._"):  # macOS keeps a file's metadata beside it under this prefix.
        return False
    suffix = path.suffix.lower()
    return suffix in OTHER_IMAGE_SUFFIXES or mimetypes.types_map.get(suffix, "").startswith(
        "image/"
    )


def walk(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Every file below `folder`, in name order. Links are followed, but not around a loop."""

    def below(here: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        if (real := here.resolve()) in ancestors:
            return
        try:
            with os.scandir(here) as entries:
                names = sorted((entry.name, entry.is_dir()) for entry in entries)
        except OSError as error:
            on_error(error)
            return
        for name, is_folder in names:
            if is_folder:
                yield from below(here / name, ancestors | {real})
            else:
                yield here / name

    return below(folder, frozenset())


def raise_error(error: OSError) -> None:
    raise error
