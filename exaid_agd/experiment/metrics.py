"""Detection metrics from per-image scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]
CLEAN, ADVERSARIAL, HARMLESS = KINDS = ("clean", "adversarial", "harmless")
TAIL = 0.025  # What a 95% interval leaves out on each side.


@dataclass(frozen=True)
class Scores:
    """One entry per test image, attacked or not. A harmless one has noise that fooled nothing."""

    kind: NDArray[np.str_]
    source: NDArray[np.int64]  # The dataset row of the image, or of the one that was attacked.
    label: NDArray[np.int64]
    predicted: NDArray[np.int64]
    score: Floats
    flagged: Mask
    compared: Mask  # The clean images that the AUROC sets the attacks against.

    def of(self, kind: str) -> Mask:
        mask: Mask = self.kind == kind
        return mask


def auroc(scores: Scores, negative: Mask, positive: Mask, weights: Floats | None = None) -> float:
    """The chance that a positive outscores a negative, ties counting half. NaN without both."""
    return _Comparison(scores, negative, positive)(
        np.ones(len(negative)) if weights is None else weights
    )


class _Comparison:
    """Sorts once, so that each bootstrap resample costs only a cumulative sum."""

    def __init__(self, scores: Scores, negative: Mask, positive: Mask) -> None:
        values = np.nan_to_num(scores.score, nan=np.inf)  # The guard flags a NaN.
        self.positive = positive
        self.negative = np.flatnonzero(negative)[np.argsort(values[negative])]
        ordered = values[self.negative]
        self.below = np.searchsorted(ordered, values[positive], "left")
        self.not_above = np.searchsorted(ordered, values[positive], "right")

    def __call__(self, weights: Floats) -> float:
        mass = np.concatenate([[0], weights[self.negative].cumsum()])
        pairs = mass[-1] * weights[self.positive].sum()
        wins = (weights[self.positive] * (mass[self.below] + mass[self.not_above])).sum() / 2
        return float(wins / pairs) if pairs else np.nan


def bootstrap(scores: Scores, resamples: int) -> Floats:
    """The AUROC on resampled source images, each taking its attacked copy with it.

    The draws depend only on the sources, so two detectors' results subtract as pairs.
    """
    sources, which = np.unique(scores.source, return_inverse=True)
    compare = _Comparison(scores, scores.compared, scores.of(ADVERSARIAL))
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sources), size=len(sources)) for _ in range(resamples))
    return np.array(
        [compare(np.bincount(d, minlength=len(sources))[which].astype(float)) for d in draws]
    )


def interval(samples: Floats) -> tuple[float, float]:
    """The central 95%."""
    defined = samples[~np.isnan(samples)]
    low, high = np.quantile(defined, [TAIL, 1 - TAIL]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


def auroc_interval(scores: Scores, resamples: int) -> tuple[float, float]:
    """The bootstrap's 95%, widened for images of a sort that the sample happens to lack.

    Resampling cannot draw those, so alone it is too sure of few attacks and of an AUROC near 1.
    """
    groups = scores.compared, scores.of(ADVERSARIAL)
    if not (fewest := min(int(group.sum()) for group in groups)):
        return np.nan, np.nan
    # One time in 40, a sample this small has none of a sort with this share.
    unseen = 1 - TAIL ** (1 / fewest)
    least = auroc(scores, *groups) * (1 - unseen)
    low, high = interval(bootstrap(scores, resamples))
    return min(least, low), max(least + unseen, high)


def summarise(scores: Scores, resamples: int) -> dict[str, float]:
    clean, correct, adversarial = scores.of(CLEAN), scores.compared, scores.of(ADVERSARIAL)
    low, high = auroc_interval(scores, resamples)
    predicted_as = (scores.predicted == label for label in np.unique(scores.predicted[adversarial]))
    per_class = np.array(
        [auroc(scores, correct & here, adversarial & here) for here in predicted_as]
    )
    return {
        "auroc": auroc(scores, correct, adversarial),
        "auroc_low": low,
        "auroc_high": high,
        "auroc_all_clean": auroc(scores, clean, adversarial),
        "auroc_per_class": _mean(per_class[~np.isnan(per_class)]),
        "auroc_harmless": auroc(scores, correct, scores.of(HARMLESS)),
        "tpr": _mean(scores.flagged[adversarial]),
        "fpr": _mean(scores.flagged[clean]),
        "fpr_harmless": _mean(scores.flagged[scores.of(HARMLESS)]),
        "median_gap": _median(scores.score[adversarial]) - _median(scores.score[correct]),
        "accuracy": _mean((scores.label == scores.predicted)[clean]),
        "n_clean": int(correct.sum()),
        "n_adversarial": int(adversarial.sum()),
        "n_harmless": int(scores.of(HARMLESS).sum()),
    }


def roc_points(scores: Scores, count: int = 100) -> list[list[float]]:
    """[false-alarm rate, detection rate] pairs, dense where false alarms are few."""
    negative, positive = (scores.score[m] for m in (scores.compared, scores.of(ADVERSARIAL)))
    if not len(negative) or not len(positive):
        return []
    places = np.unique(np.geomspace(1, len(negative), count).round().astype(int))
    thresholds = [*np.sort(negative)[-places], -np.inf]
    return [[_mean(negative > t), _mean(positive > t)] for t in thresholds]


def _median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else np.nan


def _mean(values: Floats | Mask) -> float:
    return float(values.mean()) if len(values) else np.nan
