"""Adaptive noise reduction (Liang et al., 2018).

An image's entropy puts it in one of three bands, each with its own filter. As in the EXAID paper,
the bands and their filters are tuned by a search, which starts from the published ones.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.observed import features_of
from exaid_agd.data.cache import Arrays
from exaid_agd.data.images import ImageSet, to_bytes
from exaid_agd.detectors.baselines.consistency import lost_lead
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.tools.examples import feature_table
from exaid_agd.detectors.tools.filters import with_gradient_of
from exaid_agd.errors import require_count

# A quantisation interval in grey levels, and the side of the cross that then smooths.
FILTERS = list(product((128, 64, 43, 32, 16, 8), (1, 3, 7)))
PUBLISHED_EDGES, PUBLISHED_FILTERS = (4.0, 5.0), ((128, 1), (64, 1), (43, 7))


def entropy(images: Tensor) -> Tensor:
    """Of the 256-bin histogram, in bits, averaged over channels."""
    levels = to_bytes(images.detach()).flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add(
        2, levels, torch.ones_like(levels)
    )
    return torch.special.entr(counts / levels.shape[2]).sum(2).mean(1) / torch.tensor(2.0).log()


def denoise(images: Tensor, interval: int, side: int) -> Tensor:
    """Per pixel, whichever of the quantised and the smoothed value is nearer the original."""
    levels = images.detach() * 255
    quantised = (levels + 1e-3).div(interval).floor() * interval
    cross = images.new_zeros(1, 1, side, side)
    cross[..., side // 2, :] = cross[..., side // 2] = 1
    planes = quantised.flatten(0, 1)[:, None]
    sums, counts = (
        F.conv2d(p, cross, padding="same") for p in (planes, torch.ones_like(planes[:1]))
    )
    smoothed = (sums / counts).view(images.shape)
    nearer = (smoothed - levels).abs() < (quantised - levels).abs() - 1e-3
    return with_gradient_of(images, torch.where(nearer, smoothed, quantised).clamp(0, 255) / 255)


@dataclass(kw_only=True, eq=False)
class Anr(FeatureDetector):
    """The drop in the predicted class's probability under a filter that suits the image."""

    supervised = smooth = True

    tuning_images: int = 400  # About so many clean ones, and as many attacked. 0 tunes nothing.

    def __post_init__(self) -> None:
        require_count("tuning_images", self.tuning_images, least=0)

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        self.classifier = classifier
        edges = torch.tensor(PUBLISHED_EDGES)
        chosen = torch.tensor([FILTERS.index(each) for each in PUBLISHED_FILTERS])
        if self.tuning_images:
            edges, chosen = _search(*self._tuning_table(data), edges, chosen)
        return {"edges": edges, "filters": torch.tensor(FILTERS)[chosen]}

    def features(self, observed: Observed) -> Tensor:
        images = observed.images
        bands = torch.bucketize(entropy(images), self.state["edges"].to(images), right=True)
        filtered = images.clone()
        for band in bands.unique():
            rows = bands == band
            filtered[rows] = denoise(images[rows], *self.state["filters"][band].tolist())
        return self._drop(observed, filtered)

    def _drop(self, observed: Observed, filtered: Tensor) -> Tensor:
        after = self.classifier.follow(filtered).logits
        drops = observed.logits.double().softmax(1) - after.double().softmax(1)
        exact = drops.gather(1, observed.predicted[:, None])
        return with_gradient_of(lost_lead(observed, after[:, None]), exact)

    def _tuning_table(self, data: FitData) -> tuple[Tensor, Tensor]:
        """Each image's entropy, and then its score under each filter."""

        def every_filter(seen: Observed) -> Tensor:
            drops = [self._drop(seen, denoise(seen.images, *each)) for each in FILTERS]
            return torch.cat([entropy(seen.images)[:, None], *drops], 1)

        def table(images: ImageSet) -> Tensor:
            inputs = {"anr": FILTERS}
            return features_of(self.classifier, images, every_filter, inputs, data.cache)[
                "features"
            ]

        every = max(1, round(sum(map(len, data.attacked)) / self.tuning_images))
        attacked = [images[::every] for images in data.attacked]
        sample = replace(data, clean=data.clean[: self.tuning_images], attacked=attacked)
        return feature_table(self.classifier, sample, table)


def _search(table: Tensor, attacked: Tensor, edges: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """The best AUROC, changing one band's filter at a time, at the given edges and at thirds."""
    from sklearn.metrics import roc_auc_score

    entropies, scores = table[:, 0].float().contiguous(), table[:, 1:]

    def auroc(edges: Tensor, chosen: Tensor) -> float:
        own = chosen[torch.bucketize(entropies, edges, right=True)]
        return float(roc_auc_score(attacked, scores.gather(1, own[:, None])[:, 0]))

    found = []
    for cuts in (edges, entropies.quantile(torch.tensor([1 / 3, 2 / 3]))):
        alike = (torch.full((3,), each) for each in range(len(FILTERS)))
        chosen = max([start, *alike], key=partial(auroc, cuts))
        for band in range(3):
            changed = (chosen.index_fill(0, torch.tensor(band), f) for f in range(len(FILTERS)))
            chosen = max([chosen, *changed], key=partial(auroc, cuts))
        found.append((cuts, chosen))
    return max(found, key=lambda option: auroc(*option))
