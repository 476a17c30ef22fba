"""A user's own code."""

from dataclasses import dataclass

from torch import nn

from exaid_agd.detectors import Detector
from exaid_agd.detectors.checking import trained_on_digits
from exaid_agd.models.architectures import small


def digits_model():
    return small(10, 1)


class _InColour(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = trained_on_digits()[0]

    def forward(self, images):
        return self.network(((0.25 * images + 0.47).mean(1, keepdim=True) - 0.3) / 0.4)


def digits_in_colour():
    """Trained, and takes RGB with mean 0.47 and std 0.25."""
    return _InColour()


@dataclass(kw_only=True, eq=False)
class Roughness(Detector):
    power: float = 1.0

    def learn(self, classifier, data):
        if self.power < 0:
            raise RuntimeError("a negative power")
        return {"usual": self.roughness(data.clean.images).mean()}

    def score(self, images):
        return self.roughness(self.classifier.prepare(images)) - self.state["usual"]

    def roughness(self, images):
        return images.diff().abs().pow(self.power).mean((1, 2, 3))
