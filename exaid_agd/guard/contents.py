"""Everything that a guard consists of, apart from the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.checks import agree
from exaid_agd.data.cache import Arrays
from exaid_agd.data.decode import Preprocessing
from exaid_agd.detectors.tools.references import References
from exaid_agd.errors import require
from exaid_agd.guard.calibration import Calibration
from exaid_agd.guard.trials import Trials

PROBES = 2


@dataclass(frozen=True)
class ClassifierRecord:
    """How to wrap the classifier again, and how to know it. `model` and `weights` are what the
    command line was given."""

    fingerprint: str
    probe_logits: list[list[float]]
    mean: list[float]
    std: list[float]
    embedding: str | None
    stages: Sequence[str] | None
    model: str | None = None
    weights: str | None = None

    @classmethod
    def of(cls, classifier: Classifier, references: References) -> Self:
        logits = classifier.logits(references.pixels[:PROBES]).tolist()
        mean, std = (c.flatten().tolist() for c in (classifier.plain.mean, classifier.plain.std))
        return cls(classifier.fingerprint, logits, mean, std, *classifier.named_layers)

    def check(self, classifier: Classifier, references: References) -> None:
        other = "This is not the classifier that the guard was fitted on"
        require(
            classifier.fingerprint == self.fingerprint,
            f"{other}: its weights or its normalisation differ. The guard's has mean "
            f"{_rounded(self.mean)} and std {_rounded(self.std)}.",
        )
        # The same weights can sit in another architecture, or be read at another layer.
        observed = classifier.observe(references.pixels[:PROBES])
        require(
            agree(observed.logits, torch.tensor(self.probe_logits)),
            f"{other}: it has the same weights, but computes other logits.",
        )
        require(
            agree(observed.embedding, references.embedding[:PROBES]),
            f"{other}: it reads another embedding. The guard's has embedding={self.embedding!r}.",
        )


def _rounded(values: list[float]) -> list[float]:
    return [round(value, 6) for value in values]


@dataclass(frozen=True)
class DataUsed:
    offered: int
    dropped: int  # Duplicates and unreadable files.
    portions: dict[str, int]
    labelled: bool
    insisted: bool
    recalibrated: int = 0  # Images in the latest calibration on other data.
    left_out: int = 0


@dataclass(frozen=True)
class Contents:
    detector: str
    settings: dict[str, Any]
    state: Arrays
    key: bytes
    calibration: Calibration
    references: References  # Shown beside a flagged image.
    used: Tensor  # Hashes of the images that calibration must leave out.
    classifier: ClassifierRecord
    preprocessing: Preprocessing
    class_names: Sequence[str] | None
    data: DataUsed
    trials: Trials
    remarks: Sequence[str]  # The detector's own, for the card.

    def class_name(self, label: int) -> str:
        name = self.class_names[label] if self.class_names else ""
        return "" if name == str(label) else name
