"""A small second classifier, whose evidence for a class is read where the explanation points.

An exact SHAP map sums to the logit, so a head that sees it learns that confident means clean, and
strong attacks look cleanest of all. Used only as weights that sum to one, the map says where to
look and nothing about confidence.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from exaid_agd.classifier import Classifier
from exaid_agd.data.cache import Arrays
from exaid_agd.detectors.detector import FitData
from exaid_agd.models.architectures import conv_block

LONGEST_SIDE = 48
WIDTH = 32
# Trained under noise of up to this deviation, it is much less open to attacks on the classifier.
TRAINING_NOISE = 0.15


def shrink(images: Tensor) -> Tensor:
    zoom = LONGEST_SIDE / max(images.shape[2:])
    if zoom >= 1:
        return images
    return F.interpolate(images, [max(1, round(s * zoom)) for s in images.shape[2:]], mode="area")


def trained_opinion(classifier: Classifier, data: FitData, steps: int) -> Arrays:
    """A stage of its own, since several detectors use the same one."""
    from exaid_agd.detectors.exaid.training import train_opinion

    inputs = {"images": data.reference.fingerprint, "steps": steps, "seed": data.seed}
    train = partial(train_opinion, classifier, data.reference, steps, data.seed)
    return data.cache.resumable("trunk", inputs, train)


class Opinion(nn.Module):
    mirror: Tensor  # Whether mirroring an image keeps its class.

    def __init__(self, channels: int, classes: int, mirror: bool = False) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            conv_block(channels, WIDTH),
            conv_block(WIDTH, 2 * WIDTH, stride=2),
            conv_block(2 * WIDTH, 2 * WIDTH),
            nn.MaxPool2d(2, ceil_mode=True),
            conv_block(2 * WIDTH, 4 * WIDTH),
            conv_block(4 * WIDTH, 4 * WIDTH),
            conv_block(4 * WIDTH, 4 * WIDTH),
        )
        self.readout = nn.Linear(4 * WIDTH, classes)
        self.register_buffer("mirror", torch.tensor(mirror))

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            deviation = TRAINING_NOISE * torch.rand_like(images[:, :1, :1, :1])
            images = images + deviation * torch.randn_like(images)
        logits: Tensor = self.readout(self._maps(images).mean((2, 3)))
        return logits

    def evidence(self, images: Tensor, classes: Tensor, explanations: Tensor | None) -> Tensor:
        """Log-odds of classes (N, K), from the whole image and, given explanations (N, K, C, H, W),
        from where each speaks for its class and against it. Shaped (N, K, 1) or (N, K, 3)."""
        maps = self._maps_of_both_sides(images)
        weights = [maps.new_ones(*classes.shape, *maps.shape[2:])]
        if explanations is not None:
            pooled = F.adaptive_avg_pool2d(explanations.sum(2), (maps.shape[2], maps.shape[3]))
            weights += [pooled.relu(), (-pooled).relu()]
        # The floor turns a side with no mass into a plain mean.
        attention = torch.stack(weights, 2).flatten(3) + 1e-20
        attention = attention / attention.sum(3, keepdim=True)
        logits = self.readout(torch.einsum("nkwp,ncp->nkwc", attention, maps.flatten(2)))
        index = classes[:, :, None, None].expand(*logits.shape[:3], 1)
        rivals = logits.scatter(3, index, -torch.inf).logsumexp(3)
        return logits.gather(3, index)[..., 0] - rivals

    def logits(self, images: Tensor) -> Tensor:
        """For images of any size."""
        return self.readout(self._maps_of_both_sides(images).mean((2, 3)))

    def _maps_of_both_sides(self, images: Tensor) -> Tensor:
        maps = self._maps(images := shrink(images))
        return (maps + self._maps(images.flip(3)).flip(3)) / 2 if self.mirror else maps

    def _maps(self, images: Tensor) -> Tensor:
        maps: Tensor = self.trunk((4 * images - 2).contiguous(memory_format=torch.channels_last))
        return maps
