"""Attacks, and the one runner that applies them."""

from exaid_agd.attacks.adaptive import AdaptiveAttack, AdaptiveJoint, AdaptiveOrthogonal, Opponent
from exaid_agd.attacks.adef import ADef
from exaid_agd.attacks.attack import Attack, BudgetedAttack, MinimalAttack
from exaid_agd.attacks.controls import Blur, Jpeg, RandomNoise
from exaid_agd.attacks.l2 import Boundary, CarliniWagner, DeepFool
from exaid_agd.attacks.linf import APGD, FGSM, PGD, Square, Transfer
from exaid_agd.attacks.runner import Attacked, run_attack

_OURS: tuple[type[Attack], ...] = (
    *(FGSM, PGD, APGD, Square, Transfer, CarliniWagner, DeepFool, Boundary, ADef),
    *(AdaptiveJoint, AdaptiveOrthogonal, RandomNoise, Jpeg, Blur),
)
ATTACKS = {attack.name: attack for attack in _OURS}

__all__ = [
    "APGD",
    "ATTACKS",
    "FGSM",
    "PGD",
    "ADef",
    "AdaptiveAttack",
    "AdaptiveJoint",
    "AdaptiveOrthogonal",
    "Attack",
    "Attacked",
    "Blur",
    "Boundary",
    "BudgetedAttack",
    "CarliniWagner",
    "DeepFool",
    "Jpeg",
    "MinimalAttack",
    "Opponent",
    "RandomNoise",
    "Square",
    "Transfer",
    "run_attack",
]
