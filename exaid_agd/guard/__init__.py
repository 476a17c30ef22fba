"""A calibrated detector in front of a classifier."""

from exaid_agd.guard.card import Card
from exaid_agd.guard.guard import Guard, Verdict

__all__ = ["Card", "Guard", "Verdict"]
