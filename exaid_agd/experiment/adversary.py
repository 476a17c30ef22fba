"""An attacker who tries everything, and keeps the best result for each image."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from exaid_agd.attacks import (
    FGSM,
    PGD,
    AdaptiveAttack,
    AdaptiveJoint,
    AdaptiveOrthogonal,
    Attack,
    Attacked,
    Opponent,
    run_attack,
)
from exaid_agd.attacks.attack import GREY_LEVEL, survives_rounding
from exaid_agd.attacks.search import project
from exaid_agd.data.cache import Cache, no_cache
from exaid_agd.data.images import ImageSet, to_bytes
from exaid_agd.guard.defence import Defence
from exaid_agd.seeding import seeded

REPORTED_RESUBMISSIONS = (1, 10, 100)
REDRAWN_IMAGES = 5
FIRST, LONGER = "first_adaptive", "longer_run"


def best_of(
    attack: AdaptiveAttack,
    others: Sequence[Opponent],
    defence: Defence,
    source: ImageSet,
    seed: int,
    cache: Cache,
    longer: int = 0,
) -> tuple[Attacked, dict[str, float]]:
    """Each attack gets the images that are not yet both misclassified and unflagged. Also returns
    the share that are, after each group of attacks. A last run of `longer` times the steps, if
    any, shows whether the others had converged."""
    pixels = source.pixels.clone() if attack.rounded else source.images.clone()
    lowest, won = torch.full((len(source),), torch.inf), torch.zeros(len(source), dtype=torch.bool)
    shares = {}
    for group, each in _repertoire(attack, others, longer):
        # Until an image is fooled, the first adaptive attack and those on rivals heed only the
        # classifier. What they cannot fool is beyond the others.
        tries_all = group in (FIRST, LONGER) or not isinstance(each, AdaptiveAttack) or each.rival
        rows = (~won & (lowest.isfinite() | bool(tries_all))).nonzero()[:, 0]
        result = run_attack(defence.detector.classifier, each, source[rows], seed, cache)
        rows, found = rows[result.success], result.successful
        if len(rows):
            scores, flagged = defence.judge(found, cache)
            better = ~flagged | (scores < lowest[rows])
            pixels[rows[better]], lowest[rows[better]] = found.pixels[better], scores[better]
            won[rows] = ~flagged
        shares[f"evasion_after_{group}"] = float(won.double().mean())
    return Attacked(ImageSet(pixels, source.labels), lowest.isfinite()), shares


def _repertoire(
    attack: AdaptiveAttack, others: Sequence[Opponent], longer: int
) -> Iterator[tuple[str, Attack]]:
    """The cheap ones first."""
    epsilon, rounded = attack.epsilon, attack.rounded
    yield "oblivious", PGD(epsilon=epsilon, stop="first", rounded=rounded)
    for budget in (epsilon / 2**halvings for halvings in range(4)):
        if not rounded or survives_rounding(budget):
            yield from (
                ("oblivious", kind(epsilon=budget, rounded=rounded)) for kind in (FGSM, PGD)
            )
    shared = {key: getattr(attack, key) for key in ("epsilon", "rounded", "steps", "opponent")}
    usual = AdaptiveOrthogonal(settle=True, **shared)
    yield FIRST, usual
    variants = [
        *(replace(usual, rival=2), replace(usual, rival=3), replace(usual, projection="always")),
        *(AdaptiveJoint(settle=True, **shared), replace(attack, settle=True)),
        replace(usual, projection="never", settle=False),  # For any that settled on a lucky draw.
    ]
    yield from (("variants", each) for each in dict.fromkeys(variants) if each != usual)
    for other in others:
        yield "other_stand_ins", replace(usual, opponent=other)
    if longer:
        yield LONGER, replace(usual, steps=longer * usual.steps)


def resubmit(
    defence: Defence, sources: ImageSet, flagged: ImageSet, budget: float, times: int, seed: int
) -> Tensor:
    """For each flagged attack, the number of the first resubmission that gets through, or infinity.

    Each has one pixel changed by a grey level, which draws a keyed detector's noise afresh.
    """
    needed = torch.full((len(flagged),), torch.inf)
    with seeded(seed):
        for attempt in range(1, times + 1):
            if not len(rows := needed.isinf().nonzero()[:, 0]):
                break
            images = _nudged(sources[rows], flagged[rows], budget)
            fools = defence.detector.classifier.predict(images.pixels).cpu() != images.labels
            needed[rows[fools & ~defence.judge(images)[1]]] = attempt
    return needed


def score_noise(
    defence: Defence, attacked: ImageSet, times: int, seed: int, cache: Cache = no_cache
) -> float:
    """How far a score moves when the detector's noise is drawn again, in clean deviations."""
    copies = attacked[torch.arange(len(attacked[:REDRAWN_IMAGES])).repeat_interleave(times)]
    with seeded(seed):
        scores, _ = defence.judge(_nudged(copies, copies, 1.0), cache)
    return float(scores.view(-1, times).std(1).mean() / defence.calibration.clean.scores.std())


def _nudged(sources: ImageSet, attacked: ImageSet, budget: float) -> ImageSet:
    """Of a few random changes, the first that the budget and the pixel range allow."""
    clean, before = sources.images, attacked.images
    rounded, nudged = attacked.pixels.dtype == torch.uint8, before.clone()
    for _ in range(20):
        rows = (nudged == before).flatten(1).all(1).nonzero()[:, 0]
        step = torch.zeros_like(before[rows]).flatten(1)
        places = torch.randint(step.shape[1], (len(rows), 1))
        step.scatter_(1, places, GREY_LEVEL * (2.0 * torch.randint(2, places.shape) - 1))
        change = before[rows] - clean[rows] + step.view_as(before[rows])
        moved = project(clean[rows], change, budget, rounded)
        nudged[rows] = moved.where((moved - before[rows]).abs() > 1e-6, before[rows])
    return ImageSet(to_bytes(nudged) if rounded else nudged, attacked.labels)
