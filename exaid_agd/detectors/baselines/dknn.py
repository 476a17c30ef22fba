"""Deep k-nearest neighbours (Papernot and McDaniel, 2018).

An image's nonconformity is the number of its neighbours, over the stages, that are not of the
predicted class. Its credibility is the share of clean images whose true class fares no better.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.observed import outputs_of
from exaid_agd.data.cache import Arrays, in_order, joined, nested, under
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.tools.filters import with_gradient_of
from exaid_agd.detectors.tools.neighbours import Neighbours, fit_neighbours
from exaid_agd.detectors.tools.references import per_class, require_per_class
from exaid_agd.errors import require_count


@dataclass(kw_only=True, eq=False)
class Dknn(FeatureDetector):
    """One minus the credibility that the nearest references give the predicted class."""

    reads_stages = smooth = True

    neighbours: int = 75  # Or as many as a class has references, if that is fewer.
    stages: int = 5  # Counted from the last.

    def __post_init__(self) -> None:
        require_count("neighbours", self.neighbours)
        require_count("stages", self.stages)

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        require_per_class(data.reference, 3, "A vote among neighbours")
        count = torch.tensor(min(self.neighbours, per_class(data.reference)))
        state = nested("neighbours", fit_neighbours(classifier, data, self.stages)) | {"k": count}
        self.load(classifier, state)
        pooled = in_order("pooled", outputs_of(classifier, data.clean, data.cache))

        def true_classes(rows: slice) -> Arrays:
            labels, *means = (c[rows].to(classifier.device) for c in (data.clean.labels, *pooled))
            return {"usual": self._nonconformity(means, labels)}

        return state | {"usual": joined(len(data.clean), 128, true_classes)["usual"].sort().values}

    def unpack(self) -> None:
        self.index = Neighbours(under("neighbours", self.state), self.classifier.device, True)

    def features(self, observed: Observed) -> Tensor:
        return self._nonconformity(list(observed.pooled), observed.predicted)[:, None]

    def judge(self, features: Tensor) -> Tensor:
        usual, nonconformity = self.state["usual"], features[:, 0].cpu().contiguous()
        doubt = torch.searchsorted(usual, nonconformity.detach()) / len(usual)
        return with_gradient_of(nonconformity / self.state["k"], doubt)

    def _nonconformity(self, pooled: list[Tensor], classes: Tensor) -> Tensor:
        index, count = self.index, int(self.state["k"])
        return torch.stack([index.dissent(s, pooled[s], classes, count) for s in index.stages]).sum(
            0
        )
