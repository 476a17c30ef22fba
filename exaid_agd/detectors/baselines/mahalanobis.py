"""Lee et al. (2018): each stage's distance to the nearest class, min_c (f - m_c)' S^-1 (f - m_c).

It is measured after one signed-gradient step that makes it smaller.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.differentiable import differentiable
from exaid_agd.classifier.layers import pool
from exaid_agd.classifier.observed import features_of
from exaid_agd.data.cache import Arrays, nested, under
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.tools.examples import feature_table, noisy_twins
from exaid_agd.detectors.tools.gaussians import RIDGE, Gaussians, fit_gaussians
from exaid_agd.detectors.tools.logistic import fit_best_logistic, log_odds
from exaid_agd.errors import as_list, require, require_between


@dataclass(kw_only=True, eq=False)
class Mahalanobis(FeatureDetector):
    """Logistic regression over the stages' Mahalanobis distances to the nearest class."""

    supervised = reads_stages = smooth = True

    # Of each list the best is kept. A large ridge makes the distance nearly Euclidean, which is
    # better at seeing images between two classes.
    ridge: float | Sequence[float] = (RIDGE, 1.0, 100.0)
    step: float | Sequence[float] = (0.0, 0.0005, 0.001, 0.002, 0.005, 0.01)

    def __post_init__(self) -> None:
        for name, least, most in (("ridge", 1e-12, 1e6), ("step", 0, 1)):
            for value in (values := as_list(name, getattr(self, name))):
                require_between(name, value, least, most)
            require(self.supervised or len(values) == 1, f"Choosing among {name}s needs attacks.")

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        states = [
            nested("gaussians", fit_gaussians(classifier, data, ridge))
            for ridge in as_list("ridge", self.ridge)
        ]
        if not self.supervised:
            return states[0]
        twins = noisy_twins(data)

        def table(state: Arrays, steps: Sequence[float]) -> tuple[Tensor, Tensor]:
            inputs = {**self.load(classifier, state).feature_inputs, "steps": steps}
            distances = partial(self._distances, steps=steps)

            def features(images: ImageSet) -> Tensor:
                found = features_of(classifier, images, distances, inputs, data.cache)
                return found["features"].log1p()

            return feature_table(classifier, data, features, twins)

        # The ridge is chosen first, without a step, which takes no pass.
        tables, (attacked, *_) = zip(*(table(state, [0.0]) for state in states), strict=True)
        state = states[int(fit_best_logistic(torch.cat(tables, 1), attacked)["choice"])]
        return state | fit_best_logistic(*table(state, as_list("step", self.step)))

    def unpack(self) -> None:
        self.gaussians = Gaussians(under("gaussians", self.state), self.classifier.device)
        self._step = as_list("step", self.step)[int(self.state.get("choice", 0))]

    def features(self, observed: Observed) -> Tensor:
        return self._distances(observed, [self._step])[:, 0]

    def judge(self, features: Tensor) -> Tensor:
        return log_odds(self.state, features.log1p())

    def _shared_inputs(self) -> dict[str, object]:
        return {"mahalanobis": self._step, "gaussians": self.state_digest("gaussians")}

    def _distances(self, observed: Observed, steps: Sequence[float]) -> Tensor:
        """(N, steps, stages)."""
        images, stages = observed.images, range(len(observed.pooled))
        moving = any(steps) and len(images)
        signs = self._uphill(images) if moving else images
        by_step = [
            [
                self._nearest(stage, images - step * signs[stage])
                if step and moving
                else self.gaussians.distances(stage, observed.pooled[stage]).amin(1)
                for stage in stages
            ]
            for step in steps
        ]
        return torch.stack([torch.stack(each, 1) for each in by_step], 1)

    def _nearest(self, stage: int, images: Tensor) -> Tensor:
        engine = self.classifier.engine(images.shape)
        layer = engine.layers.pooled[stage]
        # The step is as small as bfloat16's rounding.
        means = pool(differentiable(engine, images, [layer], exact=True)[layer])
        return self.gaussians.distances(stage, means).amin(1)

    @torch.enable_grad()
    def _uphill(self, images: Tensor) -> Tensor:
        """For each stage, the sign of its distance's gradient. One forward pass serves all."""
        parts = []
        for chunk in images.split(self.classifier.engine(images.shape).rows):
            leaf = chunk.detach().clone().requires_grad_()
            totals = (
                self.gaussians.distances(stage, means).amin(1).sum()
                for stage, means in enumerate(self.classifier.follow(leaf).pooled)
            )
            slopes = [torch.autograd.grad(total, leaf, retain_graph=True)[0] for total in totals]
            parts.append(torch.stack(slopes).sign())
        return torch.cat(parts, 1)


@dataclass(kw_only=True, eq=False)
class MahalanobisUnsupervised(Mahalanobis):
    """Minus the sum of the stages' log-likelihoods under the nearest class's Gaussian."""

    supervised = False

    ridge: float | Sequence[float] = RIDGE
    step: float | Sequence[float] = 0.0

    def judge(self, features: Tensor) -> Tensor:
        return features.sum(1) / 2
