"""Nearest references, by each stage's means."""

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.observed import pooled_of
from exaid_agd.data.cache import Arrays, in_order, numbered
from exaid_agd.detectors.detector import FitData
from exaid_agd.detectors.tools.filters import with_gradient_of

SOFTNESS = 0.05  # Of the stand-in for a vote, as a share of the last voter's distance.


def fit_neighbours(classifier: Classifier, data: FitData, stages: int | None = None) -> Arrays:
    """For the last `stages` stages, or for all."""
    pooled = pooled_of(classifier, data.reference, data.cache)[-(stages or 0) :]
    return {"labels": data.reference.labels.clone()} | numbered("points", pooled)


class Neighbours:
    """By Euclidean distance, between unit vectors from the references' mean if `angular`."""

    def __init__(self, state: Arrays, device: torch.device, angular: bool) -> None:
        self.labels, self.angular = state["labels"].to(device), angular
        stored = [points.to(device) for points in in_order("points", state)]
        self.centres = [points.mean(0) for points in stored]
        # Counted from the end, as they are in `Observed.pooled`.
        self.stages = range(-len(stored), 0)
        self.points = [self._placed(stage, stored[stage]) for stage in self.stages]
        self.norms = [points.square().sum(1) for points in self.points]

    def nearest(self, stage: int, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Distances and labels, each (N, count), nearest first."""
        queries, points = self._placed(stage, features), self.points[stage]
        rough = torch.addmm(self.norms[stage], queries.detach(), points.T, alpha=-2)
        rows = rough.topk(min(count, len(points)), largest=False).indices
        # That product loses small distances to rounding, so the chosen are measured again.
        distances, order = (points[rows] - queries[:, None]).norm(dim=2).sort()
        return distances, self.labels[rows.gather(1, order)]

    def dissent(self, stage: int, features: Tensor, classes: Tensor, count: int) -> Tensor:
        """How many of the `count` nearest are of another class."""
        # A vote has no gradient. Its stand-in lets references near the cut count in part.
        reach = 4 * count if features.requires_grad else count
        distances, labels = self.nearest(stage, features, reach)
        others = (labels != classes[:, None]).float()
        cut = distances[:, :count].amax(1, keepdim=True).detach().clamp(min=1e-12)
        weights = ((1 - distances / cut) / SOFTNESS).softmax(1)
        return with_gradient_of(count * (weights * others).sum(1), others[:, :count].sum(1))

    def _placed(self, stage: int, features: Tensor) -> Tensor:
        centred = features - self.centres[stage]
        return F.normalize(centred, dim=1) if self.angular else centred
