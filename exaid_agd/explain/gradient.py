"""Captum's gradient explainers, which work on any differentiable model."""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from exaid_agd.data.images import to_float
from exaid_agd.explain.explainer import Explainer
from exaid_agd.seeding import seeded

_numpy_lock = threading.Lock()


class _CaptumExplainer(Explainer):
    def _explain(self, images: Tensor, classes: Tensor) -> Tensor:
        pairs = images.repeat_interleave(classes.shape[1], 0).split(self._pairs_per_call)
        targets = classes.flatten().split(self._pairs_per_call)
        with torch.enable_grad():
            maps = [
                self._attribute(chunk.clone().requires_grad_(), target.clone()).detach().float()
                for chunk, target in zip(pairs, targets, strict=True)
            ]
        return torch.cat(maps).unflatten(0, classes.shape)

    @property
    def _pairs_per_call(self) -> int:
        return self.engine.rows

    @property
    def _baselines(self) -> Tensor:
        return to_float(self.background.to(self.classifier.device))

    @abstractmethod
    def _attribute(self, images: Tensor, classes: Tensor) -> Tensor: ...


class InputXGradient(_CaptumExplainer):
    """The image times the logit's gradient. It ignores the background."""

    def _attribute(self, images: Tensor, classes: Tensor) -> Tensor:
        from captum import attr

        maps: Tensor = attr.InputXGradient(self.classifier.fast).attribute(images, classes)
        return maps


class IntegratedGradients(_CaptumExplainer):
    """Gradients integrated along the line from the mean background image."""

    STEPS = 16

    def _attribute(self, images: Tensor, classes: Tensor) -> Tensor:
        from captum import attr

        maps: Tensor = attr.IntegratedGradients(self.classifier.fast).attribute(
            images,
            self._baselines.mean(0, keepdim=True),
            classes,
            n_steps=self.STEPS,
            internal_batch_size=self.engine.rows,
        )
        return maps


class GradientShap(_CaptumExplainer):
    """Expected gradients, from as many random points as there are background images.

    Every image gets the same draws, so that its map does not depend on the batch.
    """

    @property
    def _pairs_per_call(self) -> int:
        return 1

    def _attribute(self, images: Tensor, classes: Tensor) -> Tensor:
        from captum import attr

        method, baselines = attr.GradientShap(self.classifier.fast), self._baselines
        total = torch.zeros_like(images)
        for seed, part in enumerate(baselines.split(self.engine.rows)):
            with _fixed_draws(seed):
                total += len(part) * method.attribute(images, part, len(part), target=classes)
        return total / len(baselines)


@contextmanager
def _fixed_draws(seed: int) -> Iterator[None]:
    """Captum draws from NumPy's and torch's global generators; leave both as they were."""
    with _numpy_lock, seeded(seed):
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002
