"""Trying a fitted detector on held-out images. The scores are kept, so that the card can be drawn
up again at any threshold."""

import statistics
import time
from dataclasses import dataclass

from torch import Tensor

from exaid_agd.attacks import FGSM, PGD, Blur, Jpeg, RandomNoise, run_attack
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import Detector
from exaid_agd.guard.calibration import Scored
from exaid_agd.guard.steps import RESERVES, FitAttack, run_plan, score_set

TRIAL_IMAGES = 100  # For each attack and corruption.
TIMED_IMAGES = 5
CORRUPTIONS = (Jpeg(), Blur(), RandomNoise(epsilon=4 / 255))
ATTACKS = (
    *(FitAttack(kind(epsilon=levels / 255)) for kind in (FGSM, PGD) for levels in (2, 8)),
    FitAttack(PGD(stop="first")),
    *(FitAttack(reserve.attack, reserve=True) for reserve in RESERVES),
)


@dataclass(frozen=True)
class Trials:
    clean: Scored
    labels: Tensor
    corrupted: dict[str, Scored]
    attacked: dict[str, Scored]  # Successful attacks only.
    accuracy: float
    milliseconds: dict[str, float]  # Per image: "alone" and "batched".


def run_trials(detector: Detector, held_out: ImageSet, key: bytes, seed: int) -> Trials:
    classifier, sample = detector.classifier, held_out[:TRIAL_IMAGES]
    alone = statistics.median(
        _seconds_for(detector, i) for i in sample.pixels[:TIMED_IMAGES].split(1)
    )
    start = time.perf_counter()
    clean = score_set(detector, held_out, key)
    batched = (time.perf_counter() - start) / len(held_out)
    return Trials(
        clean=clean,
        labels=held_out.labels,
        corrupted={
            str(change): score_set(detector, run_attack(classifier, change, sample).images, key)
            for change in CORRUPTIONS
        },
        attacked={
            str(made.attack): score_set(detector, made.successes, key)
            for made in run_plan(classifier, ATTACKS, sample, seed)
        },
        accuracy=float(is_correct(classifier, held_out).double().mean()),
        milliseconds={"alone": 1000 * alone, "batched": 1000 * batched},
    )


def _seconds_for(detector: Detector, image: Tensor) -> float:
    start = time.perf_counter()
    detector.score(image).cpu()
    return time.perf_counter() - start
