"""What Rand-1, Median and feature squeezing share: max over views of |softmax - softmax'|_1."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.data.cache import Arrays
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.tools.filters import with_gradient_of

LARGE_SIDE = 128  # From here on, the values that were published for ImageNet apply.


def is_large(images: Tensor) -> bool:
    return min(images.shape[2:]) >= LARGE_SIDE


@dataclass(kw_only=True, eq=False)
class Consistency(FeatureDetector):
    smooth = True

    @abstractmethod
    def views(self, images: Tensor) -> list[Tensor]: ...

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        return {}

    def features(self, observed: Observed) -> Tensor:
        views = self.views(observed.images)
        after = torch.stack([self.classifier.follow(view).logits for view in views], 1)
        # In float32, all confident images would tie.
        change = (after.double().softmax(2) - observed.logits.double().softmax(1)[:, None]).abs()
        return with_gradient_of(lost_lead(observed, after), change.sum(2)).amax(1, keepdim=True)


def lost_lead(observed: Observed, views: Tensor) -> Tensor:
    """Minus the log-odds of the predicted class in views (N, V, classes) and in the image itself.

    Both high means that the softmax hardly changes. That change is flat where it is greatest.
    """
    logits = torch.stack([views, observed.logits[:, None].expand_as(views)]).double()
    index = observed.predicted[:, None, None].expand(*logits.shape[:3], 1)
    against = logits.scatter(3, index, -torch.inf).logsumexp(3) - logits.gather(3, index)[..., 0]
    return against.logsumexp(0)
