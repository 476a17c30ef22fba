"""The table of features that a supervised detector learns from."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.cache import Arrays, joined
from exaid_agd.data.images import ImageSet, batch_size_for, to_bytes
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
    generator = torch.Generator().manual_seed(data.seed)
    pairs = zip(data.sources, data.attacked, strict=False)
    return [_twins(s[::every], a[::every], generator) for s, a in pairs if len(a)]


def _twins(sources: ImageSet, attacked: ImageSet, generator: torch.Generator) -> ImageSet:
    def batch(rows: slice) -> Arrays:
        clean = sources[rows].images
        signs = 2 * torch.randint(2, clean.shape, generator=generator) - 1
        noisy = (clean + signs * (attacked[rows].images - clean)).clamp(0, 1)
        return {"pixels": to_bytes(noisy) if attacked.pixels.dtype == torch.uint8 else noisy}

    size = batch_size_for(sources.pixels.shape)
    return ImageSet(joined(len(sources), size, batch)["pixels"], sources.labels)
