"""The kinds of evidence that `fused` weighs. None depends on which class it is about."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.logits import margin
from exaid_agd.data.cache import Arrays, under
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.exaid.exaid import ExaidUnknown
from exaid_agd.detectors.exaid.opinion import Opinion, trained_opinion
from exaid_agd.detectors.tools.filters import median
from exaid_agd.detectors.tools.gaussians import Gaussians, fit_gaussians
from exaid_agd.detectors.tools.neighbours import Neighbours, fit_neighbours
from exaid_agd.detectors.tools.noise import key_state, uniform_noise
from exaid_agd.detectors.tools.references import per_class, require_per_class
from exaid_agd.seeding import seeded

TINY = 1e-6
NOISE = 16 / 255
VOTERS = 20


def _runner_up(observed: Observed) -> Tensor:
    return observed.logits.topk(2).indices[:, 1]


@dataclass(kw_only=True, eq=False)
class Confidence(FeatureDetector):
    """Small attacks leave too little of it, and strong ones too much."""

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        return {}

    def features(self, observed: Observed) -> Tensor:
        top = observed.logits.topk(min(3, observed.logits.shape[1])).values
        gaps = top[:, :1] - torch.cat([top[:, 1:], observed.logits.mean(1, keepdim=True)], 1)
        size = observed.embedding.norm(dim=1, keepdim=True)
        return torch.cat([gaps, (gaps[:, :1] + 0.01).log(), (size + TINY).log()], 1)


@dataclass(kw_only=True, eq=False)
class View(FeatureDetector):
    """An attack is made for exact pixels, so it fades under a change that leaves the content."""

    change: str

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        return key_state(data.key) if self.change == "noise" else {}

    def features(self, observed: Observed) -> Tensor:
        view = self.classifier.follow(self._changed(observed.images))
        classes = (observed.predicted, _runner_up(observed))
        leads = [margin(view.logits, each) for each in classes]
        lost = leads[0] - margin(observed.logits, classes[0])
        moves = [
            ((before - after).norm(dim=1) / (before.norm(dim=1) + TINY) + 1e-3).log()
            for before, after in zip(observed.pooled, view.pooled, strict=True)
        ]
        return torch.stack([*leads, lost, margin(view.logits, view.predicted), *moves], 1)

    def _changed(self, images: Tensor) -> Tensor:
        match self.change:
            case "median":
                return median(images)
            case "flip":
                return images.flip(3)
            case "shift":
                return F.pad(images, [-1, 1, -1, 1], mode="replicate")
            case _:
                return (images + NOISE * uniform_noise(images, self.state)[0]).clamp(0, 1)


@dataclass(kw_only=True, eq=False)
class Density(FeatureDetector):
    """Each stage's Mahalanobis distance to the nearest class, and the predicted class's excess."""

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        require_per_class(data.reference, 5, "A density per class")
        return fit_gaussians(classifier, data)

    def unpack(self) -> None:
        self.gaussians = Gaussians(self.state, self.classifier.device)

    def features(self, observed: Observed) -> Tensor:
        own, columns = self.gaussians.classes == observed.predicted[:, None], []
        for stage, means in enumerate(observed.pooled):
            distances = self.gaussians.distances(stage, means)
            # A class without references, or without rivals, counts as the farthest there is.
            farthest = distances.amax(1, keepdim=True)
            claimed, rival = (distances.where(mask, farthest).amin(1) for mask in (own, ~own))
            columns += [distances.amin(1).log1p(), claimed - rival]
        return torch.stack(columns, 1)


@dataclass(kw_only=True, eq=False)
class Votes(FeatureDetector):
    """How many of the nearest references, at the last three stages, are of another class."""

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        require_per_class(data.reference, 5, "A vote among neighbours")
        voters = torch.tensor(min(VOTERS, per_class(data.reference)))
        return fit_neighbours(classifier, data, stages=3) | {"voters": voters}

    def unpack(self) -> None:
        self.index = Neighbours(self.state, self.classifier.device, angular=True)

    def features(self, observed: Observed) -> Tensor:
        dissent = partial(
            self.index.dissent, classes=observed.predicted, count=int(self.state["voters"])
        )
        return torch.stack([dissent(s, observed.pooled[s]) for s in self.index.stages], 1)


@dataclass(kw_only=True, eq=False)
class SecondClassifier(FeatureDetector):
    """Attacks on the classifier transfer poorly to a small network that was trained under noise."""

    steps: int

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        require_per_class(data.reference, 20, "A second classifier")
        shape = torch.tensor(data.reference.pixels.shape[1:])
        return trained_opinion(classifier, data, self.steps) | {"shape": shape}

    def unpack(self) -> None:
        shape = self.state["shape"].tolist()
        with seeded(0):  # Building a network draws from the caller's generator.
            self.opinion = Opinion(shape[0], self.classifier.engine(shape).classes)
        self.opinion.load_state_dict(under("opinion", self.state))
        self.opinion.to(self.classifier.device).eval().requires_grad_(False)

    def features(self, observed: Observed) -> Tensor:
        beliefs = self.opinion.logits(observed.images).log_softmax(1)
        classes = torch.stack([observed.predicted, _runner_up(observed), beliefs.argmax(1)], 1)
        ours = observed.logits.log_softmax(1)
        first, second = (each - each.mean(1, keepdim=True) for each in (beliefs, ours))
        agreement = F.cosine_similarity(first, second)
        extra = [margin(beliefs, classes[:, 0]), margin(ours, classes[:, 2]), agreement]
        return torch.cat([beliefs.gather(1, classes), torch.stack(extra, 1)], 1)


@dataclass(kw_only=True, eq=False)
class Heads(ExaidUnknown):
    """EXAID's score, and the evidence behind it."""

    def features(self, observed: Observed) -> Tensor:
        features = super().features(observed)
        return torch.cat([self.judge(features)[:, None], features[:, 1:]], 1)

    def _shared_inputs(self) -> dict[str, object]:
        return super()._shared_inputs() | {"heads": self.state_digest("heads")}
