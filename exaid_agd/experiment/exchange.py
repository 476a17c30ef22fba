"""Attacked images as PNG files with a manifest: ours going out, and other people's coming in."""

import csv
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from exaid_agd.atomic import atomic_path
from exaid_agd.attacks import Attack, Attacked
from exaid_agd.classifier import Classifier
from exaid_agd.data.decode import Preprocessing, read_image, to_pillow
from exaid_agd.data.images import ImageSet, image_hashes, to_float
from exaid_agd.errors import InputError, require

MANIFEST = "manifest.csv"


def export(folder: Path, sources: Tensor, clean: ImageSet, attacked: Attacked) -> None:
    """The manifest comes last, so a folder that has one is whole."""
    rows: list[list[object]] = [["file", "source", "clean_file", "label", "success"]]
    for place, source in enumerate(sources.tolist()):
        names = [f"{kind}/{source}.png" for kind in ("attacked", "clean")]
        for name, images in zip(names, (attacked.images, clean), strict=True):
            with atomic_path(folder / name) as path:
                to_pillow(images.pixels[place]).save(path, "PNG")
        outcome = [int(clean.labels[place]), bool(attacked.success[place])]
        rows.append([names[0], source, names[1], *outcome])
    with atomic_path(folder / MANIFEST) as path, path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


@dataclass(frozen=True)
class Files:
    """Each attacked image's file, by the hash of its clean source."""

    fingerprint: str
    by_hash: Mapping[int, Path]


@dataclass(frozen=True, kw_only=True)
class Imported(Attack):
    """Images that were attacked elsewhere. The runner judges their success like any other's."""

    name = "imported"
    path: Path
    files: Files | None = field(default=None, repr=False)

    def matched(self, test: ImageSet, rows: Tensor) -> tuple["Imported", Tensor]:
        """This attack for these images, and a mask of those that it has a file for."""
        listed, known = _read_manifest(self.path), rows.tolist()
        require(
            not (outside := sorted(listed.keys() - set(known))),
            f"The manifest in {self.path} names rows that are not among the {len(rows)} test "
            f"images, such as {outside[:3]}. See scale.images.test and dataset.rows.test.",
        )
        hashes = zip(known, image_hashes(test.pixels).tolist(), strict=True)
        files = Files(test.fingerprint, {h: listed[row] for row, h in hashes if row in listed})
        return replace(self, files=files), torch.tensor([row in listed for row in known])

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        assert self.files
        channels, height, width = images.shape[1:]
        found = []
        for file in (self.files.by_hash[each] for each in image_hashes(images).tolist()):
            try:
                image = read_image(file)
            except InputError as error:
                raise InputError(f"{file}: {error}.") from error
            require(
                image.size == (width, height), f"{file} is not {height}x{width}, as its source is."
            )
            found.append(Preprocessing(height, width, channels).apply(image))
        return to_float(torch.stack(found).to(images.device))


def _read_manifest(folder: Path) -> dict[int, Path]:
    path = folder / MANIFEST
    require(path.is_file(), f"{folder} has no {MANIFEST}.")
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = [(int(row["source"]), folder / row["file"]) for row in csv.DictReader(file)]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} must be UTF-8 CSV with the columns file, and source: the clean image's row in "
            f"the dataset ({error!r})."
        ) from error
    for _, listed in rows:  # Only files in the folder are watched for changes.
        inside = Path(os.path.normpath(listed)).is_relative_to(folder)
        require(inside, f"{path} lists {listed}, which is outside its folder.")
    require(rows, f"{path} lists no images.")
    require(len(dict(rows)) == len(rows), f"{path} has several files for one source. Split it.")
    return dict(rows)
