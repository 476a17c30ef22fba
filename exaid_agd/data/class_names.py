"""What classes are called, and which of the model's outputs each class folder stands for."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from exaid_agd.errors import InputError, require

ASK_FOR_LIST = "Give the class names in the order of the model's outputs (--classes FILE)."


def _cifar10_names() -> list[str]:
    return [
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ]


def _imagenet_names() -> list[str]:
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    return [info.label_name_to_description(name).partition(",")[0] for name in info.label_names()]


PUBLISHED_NAMES = {"cifar10": _cifar10_names, "imagenet": _imagenet_names}


def read_class_list(path: Path) -> list[str]:
    """One name per line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return [line.strip() for line in lines if line.strip()]


def _canonical(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents as separate characters.


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")


def map_folders(
    folders: Sequence[str], classes: int, names: Sequence[str] | None
) -> dict[str, int]:
    """By `names`, if given. Otherwise by whichever of two readings fits: the folders are named
    after output numbers, or there is one per output in sorted order, as ImageFolder has it."""
    if names is not None:
        return _by_list(folders, classes, [_canonical(name) for name in names])
    readings = []
    if all(name.isdecimal() and int(name) < classes for name in folders):
        readings.append({name: int(name) for name in folders})
    if len(folders) == classes:
        readings.append({name: index for index, name in enumerate(sorted(folders))})
        if all(name.isdecimal() for name in folders):
            readings.append({name: index for index, name in enumerate(sorted(folders, key=int))})
    require(
        readings,
        f"There are {len(folders)} class folders ({_some(folders)}) for the model's {classes} "
        f"outputs, so their classes cannot be told. Point at the folder that holds the class "
        f"folders themselves. If this is it: {ASK_FOR_LIST}",
    )
    require(
        all(reading == readings[0] for reading in readings),
        "The class folders are ambiguous: as numbers they have one order, and sorted as text "
        f"({_some(sorted(folders))}) another. {ASK_FOR_LIST}",
    )
    return readings[0]


def _by_list(folders: Sequence[str], classes: int, names: list[str]) -> dict[str, int]:
    require(
        len(names) == classes,
        f"The class list has {len(names)} names, but the model has {classes} outputs.",
    )
    missing = [folder for folder in folders if _canonical(folder) not in names]
    require(not missing, f"These folders are not in the class list: {_some(missing)}.")
    repeated = [folder for folder in folders if names.count(_canonical(folder)) > 1]
    require(not repeated, f"The class list has these names more than once: {_some(repeated)}.")
    return {folder: names.index(_canonical(folder)) for folder in folders}
