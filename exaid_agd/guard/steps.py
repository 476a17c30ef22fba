"""The steps that `Guard.fit` composes and that experiments cache: attack, fit and score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from exaid_agd.attacks import FGSM, PGD, Attack, Attacked, run_attack
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.cache import Arrays, Cache, no_cache
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import Detector, FitData
from exaid_agd.guard.calibration import Scored, tie_breakers


@dataclass(frozen=True)
class FitAttack:
    """An attack on the fitting images from `start` to `stop`, as shares of their number."""

    attack: Attack
    start: float = 0.0
    stop: float = 1.0
    reserve: bool = False  # Made only if the attacks before it seldom succeeded.


@dataclass(frozen=True)
class Made:
    attack: Attack
    sources: ImageSet  # Of the successes.
    successes: ImageSet


ENOUGH_SUCCESSES = 0.5  # Per image, over all attacks.
# For models that 16/255 seldom fools, such as those of handwritten digits.
RESERVES = tuple(FitAttack(PGD(epsilon=n / 255), 0.0, 0.5, reserve=True) for n in (32, 64, 128))
# Small budgets get the most images, since they often fail and are the hardest to detect.
MIXTURE = (
    FitAttack(FGSM(epsilon=1 / 255), 0.0, 0.6),
    FitAttack(FGSM(epsilon=4 / 255), 0.6, 1.0),
    FitAttack(FGSM(epsilon=8 / 255), 0.0, 0.25),
    FitAttack(FGSM(epsilon=16 / 255), 0.25, 0.5),
    FitAttack(FGSM(stop="first", rounded=False), 0.5, 0.6),
    FitAttack(PGD(epsilon=1 / 255), 0.65, 1.0),
    FitAttack(PGD(epsilon=2 / 255), 0.0, 0.25),
    FitAttack(PGD(epsilon=4 / 255), 0.25, 0.45),
    FitAttack(PGD(epsilon=8 / 255), 0.45, 0.55),
    FitAttack(PGD(epsilon=16 / 255), 0.55, 0.65),
    *RESERVES,
)


def attack_correct(
    classifier: Classifier, attack: Attack, images: ImageSet, seed: int, cache: Cache = no_cache
) -> tuple[Tensor, Attacked]:
    """Attack the correctly classified images. Returns their rows too."""
    rows = is_correct(classifier, images, cache).nonzero()[:, 0]
    return rows, run_attack(classifier, attack, images[rows], seed, cache)


def run_plan(
    classifier: Classifier,
    plan: Sequence[FitAttack],
    images: ImageSet,
    seed: int,
    cache: Cache = no_cache,
) -> list[Made]:
    made: list[Made] = []
    for part in plan:
        if part.reserve and sum(len(m.successes) for m in made) >= ENOUGH_SUCCESSES * len(images):
            continue
        sources = images[round(part.start * len(images)) : round(part.stop * len(images))]
        rows, result = attack_correct(classifier, part.attack, sources, seed, cache)
        made.append(Made(part.attack, sources[rows[result.success]], result.successful))
    return made


def fit_detector(
    detector: Detector, classifier: Classifier, data: FitData, attacks: Sequence[FitAttack]
) -> Detector:
    """A fitted copy of `detector`. Only a supervised one is shown `attacks`."""
    plan = [*(attacks if detector.supervised else ()), *map(FitAttack, detector.own_attacks)]
    detector.check(classifier, data.reference.pixels)

    def compute() -> Arrays:
        made = run_plan(classifier, plan, data.clean, data.seed, data.cache)
        shown = replace(
            data, attacked=[m.successes for m in made], sources=[m.sources for m in made]
        )
        return replace(detector).fit(classifier, shown).state

    inputs = {
        "detector": detector,
        "images": [data.reference.fingerprint, data.clean.fingerprint],
        "attacks": plan,
        "seed": [data.seed, data.key.hex()],
    }
    return replace(detector).load(classifier, data.cache("detector", inputs, compute))


def score_set(detector: Detector, images: ImageSet, key: bytes, cache: Cache = no_cache) -> Scored:
    features = detector.features_of(images, cache)["features"]
    with own_numerics(detector.classifier.device):
        return Scored(detector.judge(features).cpu().float(), tie_breakers(images.pixels, key))
