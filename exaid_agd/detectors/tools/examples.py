"""The table of features that a supervised detector learns from."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.images import ImageSet, to_bytes
from exaid_agd.detectors.detector import FitData
from exaid_agd.errors import require


def feature_table(
    classifier: Classifier,
    data: FitData,
    features: Callable[[ImageSet], Tensor],
    harmless: Sequence[ImageSet] = (),
) -> tuple[Tensor, Tensor]:
    """Features, and whether each row is an attack. Of the clean and the `harmless` images, only
    the correctly classified count."""
    require_attacks(data)
    negatives = torch.cat(
        [features(s)[is_correct(classifier, s, data.cache)] for s in (data.clean, *harmless)]
    )
    table = torch.cat([negatives, *(features(images) for images in data.attacked if len(images))])
    require(len(negatives), "The classifier gets every fitting image wrong.")
    require(table.isfinite().all(), "Some features are NaN, so the detector cannot be fitted.")
    return table, torch.arange(len(table)) >= len(negatives)


def require_attacks(data: FitData) -> None:
    require(
        any(len(images) for images in data.attacked),
        "No attack on the fitting images succeeded, so the detector has nothing to learn from.",
    )


def noisy_twins(data: FitData) -> list[ImageSet]:
    """The attacks' perturbations with random signs: their size without their aim. There are at
    most about as many as clean images."""
    every = max(1, round(sum(map(len, data.sources)) / len(data.clean)))
    generator, twins = torch.Generator().manual_seed(data.seed), []
    for sources, attacked in zip(data.sources, data.attacked, strict=False):
        clean, change = sources[::every], attacked[::every].images - sources[::every].images
        signs = 2 * torch.randint(2, change.shape, generator=generator) - 1
        noisy = (clean.images + signs * change).clamp(0, 1)
        rounded = attacked.pixels.dtype == torch.uint8
        twins.append(ImageSet(to_bytes(noisy) if rounded else noisy, clean.labels))
    return [images for images in twins if len(images)]
