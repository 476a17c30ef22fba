"""ADef (Alaifari et al., 2019): DeepFool's idea, for smooth deformations instead of pixels.

A field t moves pixel u to take the value at u + t(u). To first order that changes a logit gap by
<a, t>, where a is the gap's gradient times the image's spatial gradient, summed over channels.
With a Gaussian smoother S, the smooth field that closes the gap is -gap * S(S(a)) / |S(a)|^2.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.attacks.attack import SAFE_MARGIN, Attack
from exaid_agd.attacks.search import project
from exaid_agd.classifier import Classifier
from exaid_agd.errors import require_between, require_count

LEAST_GAP = 0.05  # Aiming at the boundary itself would take ever smaller steps.


@dataclass(frozen=True, kw_only=True)
class ADef(Attack):
    name = "adef"
    can_target = True
    steps: int = 50
    candidates: int = 1  # The likeliest other classes.
    sigma: float = 0.5  # In pixels.
    overshoot: float = 1.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("steps", self.steps)
        require_count("candidates", self.candidates)
        require_between("sigma", self.sigma, 0.01, 100)
        require_between("overshoot", self.overshoot, 1, 10)

    def perturb(self, classifier: Classifier, images: Tensor, classes: Tensor) -> Tensor:
        engine = classifier.engine(images.shape)
        fields, warped = images.new_zeros(len(images), 2, *images.shape[2:]), images.clone()
        left = torch.arange(len(images), device=images.device)
        for _ in range(self.steps):
            forward = engine.run(warped[left])
            going = self.lead(forward.logits, classes[left]) <= SAFE_MARGIN
            if not going.any():
                break
            weights = self._gap_weights(forward.logits, classes[left])
            gaps = (weights * forward.logits).sum(2).clamp(max=-LEAST_GAP)
            steps = self._closing_fields(warped[left], forward.gradients(weights), gaps)
            options = fields[left] + self.overshoot * steps
            smallest = options.norm(dim=2).amax((2, 3)).argmin(0)
            fields[left[going]] = options[smallest, torch.arange(len(left))][going]
            left = left[going]
            change = warp(images[left], fields[left]) - images[left]
            warped[left] = project(images[left], change, 1.0, self.rounded)
        return warped

    def _gap_weights(self, logits: Tensor, classes: Tensor) -> Tensor:
        """(candidates, N, classes): on the logits, +1 for a class to raise and -1 for its rival."""
        own = F.one_hot(classes, logits.shape[1])
        count = 1 if self.targeted else min(self.candidates, logits.shape[1] - 1)
        rivals = logits.masked_fill(own.bool(), -torch.inf).topk(count).indices.T
        return (F.one_hot(rivals, logits.shape[1]) - own) * (-1.0 if self.targeted else 1.0)

    def _closing_fields(self, images: Tensor, gradients: Tensor, gaps: Tensor) -> Tensor:
        slopes = torch.stack(torch.gradient(images, dim=(3, 2)), 1)
        smoothed = smooth(torch.einsum("knchw,ndchw->kndhw", gradients, slopes), self.sigma)
        # A flat image has no field that changes it.
        sizes = -gaps / smoothed.square().sum((2, 3, 4)).clamp(min=1e-20)
        return sizes[..., None, None, None] * smooth(smoothed, self.sigma)


def smooth(fields: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur. Padding with zeros makes it symmetric, as the step's formula needs."""
    reach = math.ceil(4 * sigma)
    line = (-(torch.arange(-reach, reach + 1.0) ** 2) / (2 * sigma**2)).softmax(0).to(fields)
    planes = fields.reshape(-1, 1, *fields.shape[-2:])
    return F.conv2d(planes, line.outer(line)[None, None], padding=reach).view(fields.shape)


def warp(images: Tensor, fields: Tensor) -> Tensor:
    """Bilinear samples at each pixel plus its offset. Fields are (N, 2, H, W): right, and down."""
    height, width = images.shape[2:]
    grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
    places = (grid.to(fields) + fields).permute(0, 2, 3, 1)
    scaled = (2 * places + 1) / fields.new_tensor([width, height]) - 1
    return F.grid_sample(images, scaled, padding_mode="border", align_corners=False)
