"""For each stage, a Gaussian per class with one shared covariance."""

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.observed import pooled_of
from exaid_agd.data.cache import Arrays, in_order, numbered
from exaid_agd.detectors.detector import FitData
from exaid_agd.detectors.tools.references import require_per_class

# Relative to the mean variance, so that rank-deficient features rank alike at any scale.
RIDGE = 1e-4


def fit_gaussians(classifier: Classifier, data: FitData, ridge: float = RIDGE) -> Arrays:
    require_per_class(data.reference, 2, "A covariance within classes")
    classes, members, counts = data.reference.labels.unique(return_inverse=True, return_counts=True)
    means, whitenings = [], []
    for features in pooled_of(classifier, data.reference, data.cache):
        sums = torch.zeros(len(classes), features.shape[1], dtype=torch.float64)
        means.append(sums.index_add(0, members, features.double()) / counts[:, None])
        centred = features - means[-1][members]
        covariance = centred.T @ centred / len(centred)
        identity = torch.eye(len(covariance), dtype=torch.float64)
        variance = covariance.diagonal().mean().clamp(min=1e-30)
        factor = torch.linalg.cholesky(covariance + ridge * variance * identity)
        whitenings.append(torch.linalg.solve_triangular(factor, identity, upper=False).T.float())
    return {"classes": classes} | numbered("means", means) | numbered("whitening", whitenings)


class Gaussians:
    def __init__(self, state: Arrays, device: torch.device) -> None:
        self.classes = state["classes"].to(device)
        self.whitenings = [each.to(device, torch.float64) for each in in_order("whitening", state)]
        pairs = zip(in_order("means", state), self.whitenings, strict=True)
        self.centres = [means.to(device) @ whitening for means, whitening in pairs]

    def distances(self, stage: int, features: Tensor) -> Tensor:
        """Squared Mahalanobis distances, (N, classes that have references)."""
        whitened = features.double() @ self.whitenings[stage]
        return torch.cdist(whitened, self.centres[stage]).square().float()
