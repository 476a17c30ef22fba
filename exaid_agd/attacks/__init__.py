"""Attacks, and the one runner that applies them."""

from exaid_agd.attacks.attack import Attack, BudgetedAttack
from exaid_agd.attacks.carlini_wagner import CarliniWagner
from exaid_agd.attacks.linf import FGSM, PGD, RandomNoise
from exaid_agd.attacks.runner import Attacked, run_attack

ATTACKS: dict[str, type[Attack]] = {
    attack.name: attack for attack in (FGSM, PGD, CarliniWagner, RandomNoise)
}

__all__ = [
    "ATTACKS",
    "FGSM",
    "PGD",
    "Attack",
    "Attacked",
    "BudgetedAttack",
    "CarliniWagner",
    "RandomNoise",
    "run_attack",
]
