"""The control that any detector should beat: how unusual the gap between the top two logits is.

Small attacks leave the gap near zero and strong ones make it huge, so both tails count.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.logits import margin
from exaid_agd.classifier.observed import outputs_of
from exaid_agd.data.cache import Arrays
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.errors import require


@dataclass(kw_only=True, eq=False)
class Margin(FeatureDetector):
    """How unusual the logit gap is: |2 F(gap) - 1|, for F the distribution of clean gaps."""

    smooth = True

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        gaps = margin(outputs_of(classifier, data.clean, data.cache)["logits"], data.clean.labels)
        require((gaps > 0).sum() > 1, "The classifier gets nearly every fitting image wrong.")
        return {"gaps": gaps[gaps > 0].unique().double()}

    def features(self, observed: Observed) -> Tensor:
        return margin(observed.logits, observed.predicted)[:, None]

    def judge(self, features: Tensor) -> Tensor:
        clean, gap = self.state["gaps"], features[:, 0].cpu().double()
        # Linear between the clean gaps, and beyond them at their average slope, so nothing ties.
        inside = gap.clamp(clean[0], clean[-1])
        upper = torch.searchsorted(clean, inside.detach()).clamp(1, len(clean) - 1)
        rank = upper - (clean[upper] - inside) / (clean[upper] - clean[upper - 1])
        share = rank / (len(clean) - 1) + (gap - inside) / (clean[-1] - clean[0])
        return (2 * share - 1).abs().float()
