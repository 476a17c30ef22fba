"""The per-class heads. Each returns the log-odds that the class it is asked about is right."""

import torch
from torch import Tensor, nn

from exaid_agd.models.architectures import conv_block


class EvidenceHeads(nn.Module):
    """Weighs a few log-odds. A class's weights are an offset from shared ones, so a class with no
    examples still has a head."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.full((inputs,), 1 / inputs))
        self.offsets = nn.Parameter(torch.zeros(classes, inputs))
        self.biases = nn.Parameter(torch.zeros(classes, 1))

    def forward(self, evidence: Tensor, classes: Tensor) -> Tensor:
        return ((self.shared + self.offsets[classes]) * evidence).sum(1) + self.biases[classes, 0]


class MapHeads(nn.Module):
    """The paper's small network, as one trunk with an output per class."""

    def __init__(self, shape: tuple[int, ...], classes: int, skipped_channels: int) -> None:
        super().__init__()
        self.shape, self.skipped = shape, skipped_channels
        channels = shape[0] - skipped_channels
        self.network = nn.Sequential(
            nn.BatchNorm2d(channels),  # Maps are far smaller than pixels.
            conv_block(channels, 16),
            nn.MaxPool2d(2, ceil_mode=True),
            conv_block(16, 32),
            nn.MaxPool2d(2, ceil_mode=True),
            conv_block(32, 32),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Dropout(0.25),
            nn.Linear(32 * 4 * 4, 30),
            nn.ReLU(),
            nn.Linear(30, classes),
        )

    def forward(self, inputs: Tensor, classes: Tensor) -> Tensor:
        logits: Tensor = self.network(inputs.unflatten(1, self.shape)[:, self.skipped :])
        return logits.gather(1, classes[:, None])[:, 0]
