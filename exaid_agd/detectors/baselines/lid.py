"""Local intrinsic dimensionality (Ma et al., 2018): -k / sum_i log(r_i / r_k), for each stage.

The r_i are distances to the k nearest of a sample of references. The original takes them from a
batch that holds the query's own clean twin, which no deployment has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.cache import Arrays, nested, under
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.tools.examples import feature_table, noisy_twins
from exaid_agd.detectors.tools.logistic import fit_best_logistic, log_odds
from exaid_agd.detectors.tools.neighbours import Neighbours, fit_neighbours
from exaid_agd.errors import as_list, require, require_count

TINY = 1e-6  # A query can equal a reference, and all its neighbours can be equally far.


@dataclass(kw_only=True, eq=False)
class Lid(FeatureDetector):
    """Logistic regression over the stages' local intrinsic dimensionality."""

    supervised = reads_stages = smooth = True

    neighbours: int | Sequence[int] = (10, 20, 50, 100)  # The best is kept.
    references: int = 100  # The original's batch. Among thousands, attacks stand out less.

    def __post_init__(self) -> None:
        for count in (counts := as_list("neighbours", self.neighbours)):
            require_count("neighbours", count, least=2)
        require_count("references", self.references, least=2)
        require(self.supervised or len(counts) == 1, "Choosing among neighbours needs attacks.")

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        sample = replace(data, reference=data.sample(self.references))
        state = nested("neighbours", fit_neighbours(classifier, sample))
        self.load(classifier, state)

        def logarithms(images: ImageSet) -> Tensor:
            return self.features_of(images, data.cache)["features"].log()

        if self.supervised:
            table = feature_table(classifier, data, logarithms, noisy_twins(data))
            return state | fit_best_logistic(*table)
        usual = logarithms(data.clean)[is_correct(classifier, data.clean, data.cache), 0]
        require(len(usual) > 1, "The classifier gets nearly every fitting image wrong.")
        return state | {"mean": usual.mean(0), "deviation": usual.std(0).clamp(min=TINY)}

    def unpack(self) -> None:
        self.index = Neighbours(under("neighbours", self.state), self.classifier.device, False)

    def features(self, observed: Observed) -> Tensor:
        """(N, values of k, stages)."""
        counts, by_stage = as_list("neighbours", self.neighbours), []
        for stage in self.index.stages:
            distances, _ = self.index.nearest(stage, observed.pooled[stage], max(counts))
            nearest = (distances[:, :count] for count in counts)
            ratios = ((r / r[:, -1:].clamp(min=1e-30)).clamp(min=TINY) for r in nearest)
            by_stage.append(torch.stack([1 / (TINY - r.log().mean(1)) for r in ratios], 1))
        return torch.stack(by_stage, 2)

    def judge(self, features: Tensor) -> Tensor:
        return log_odds(self.state, features[:, int(self.state["choice"])].log())

    def _shared_inputs(self) -> dict[str, object]:
        return {"lid": self.neighbours, "neighbours": self.state_digest("neighbours")}


@dataclass(kw_only=True, eq=False)
class LidUnsupervised(Lid):
    """Minus the sum of the stages' log-likelihoods, with clean images' log LID taken as normal."""

    supervised = False

    neighbours: int | Sequence[int] = 20

    def judge(self, features: Tensor) -> Tensor:
        unusual = (features[:, 0].log().cpu() - self.state["mean"]) / self.state["deviation"]
        return unusual.square().sum(1) / 2
