"""One job's settings, reduced to what decides its result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from exaid_agd.attacks import Attack, Jpeg
from exaid_agd.data.decode import Preprocessing
from exaid_agd.detectors import Detector
from exaid_agd.models.recipe import Recipe


@dataclass(frozen=True)
class DataSettings:
    name: str
    code: str  # A plug-in's source, digested.
    path: Path | None
    preprocessing: Preprocessing
    pins: dict[str, list[int]]
    shares: dict[str, int]
    limits: dict[str, int | None]


@dataclass(frozen=True)
class ModelSettings:
    name: str
    code: str
    mean: Any
    std: Any
    weights: Path | None
    recipe: Recipe | None  # Only if it is to be trained.


@dataclass(frozen=True)
class Threat:
    """An attack, and what the experiment does around it."""

    attack: Attack
    most_images: int | None = None
    source: ModelSettings | None = None  # A transfer attack's second model.
    jpeg: Jpeg | None = None  # Applied after the attack, which must survive it.
    best_of: bool = False  # Per image, the best of many attacks within this one's budget,
    others: tuple[Detector, ...] = ()  # those against these detectors' stand-ins included,
    longer: int = 0  # and one of so many times the steps.
    resubmissions: int = 0
    redraws: int = 0


@dataclass(frozen=True)
class Job:
    data: DataSettings
    model: ModelSettings
    threat: Threat
    detector: Detector
    fit_attack: str
    fit_threat: Threat | None  # None for the mixture, and for an unsupervised detector.
    paired_clean: bool
    fpr: float
    precision: str
    device: str
    seed: int
    resamples: int
