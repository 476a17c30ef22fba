"""A committee of small networks that turns evidence into log-odds of an attack.

Unlike a forest it is smooth, so an adaptive attack gets its true gradient, and it seldom ties.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.data.cache import Arrays
from exaid_agd.seeding import seeded

MEMBERS, HIDDEN = 8, 32
STEPS, BATCH = 600, 256
JITTER = 0.15  # Noise on the inputs in training, in units of clean images' deviation.


def fit_combiner(features: Tensor, attacked: Tensor, seed: int) -> Arrays:
    clean, width = features[~attacked], features.shape[1]
    spread = clean.std(0, correction=0) + 0.01 * features.std(0) + 1e-6
    scaling = {"centre": clean.median(0).values, "spread": spread}
    chances = 1 / torch.where(attacked, attacked.sum(), (~attacked).sum())
    with seeded(seed), torch.enable_grad():
        weights = {
            "first": torch.randn(MEMBERS, width, HIDDEN) / width**0.5,
            "first_bias": torch.zeros(MEMBERS, 1, HIDDEN),
            "second": torch.zeros(MEMBERS, HIDDEN, 1),
            "second_bias": torch.zeros(MEMBERS, 1, 1),
        }
        trained = [weight.requires_grad_() for weight in weights.values()]
        optimizer = torch.optim.AdamW(trained, lr=0.01, weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        inputs = standardised(scaling, features)
        for rows in chances.multinomial(STEPS * BATCH, replacement=True).view(STEPS, BATCH):
            odds = _members(weights, inputs[rows] + JITTER * torch.randn(MEMBERS, BATCH, width))
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(
                odds, attacked[rows].float().expand_as(odds)
            ).backward()
            optimizer.step()
            schedule.step()
    return scaling | {name: weight.detach() for name, weight in weights.items()}


def standardised(state: Arrays, features: Tensor) -> Tensor:
    """Zero is a usual clean value. The tails are pulled in, but never go flat."""
    return ((features.cpu() - state["centre"]) / state["spread"]).asinh()


def log_odds(state: Arrays, inputs: Tensor) -> Tensor:
    return _members(state, inputs).mean(0)


def _members(weights: Arrays, inputs: Tensor) -> Tensor:
    hidden = F.silu(inputs @ weights["first"] + weights["first_bias"])
    return (hidden @ weights["second"] + weights["second_bias"])[..., 0]
