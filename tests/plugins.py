"""A user's own code."""

from dataclasses import dataclass

from exaid_agd.detectors import Detector
from exaid_agd.models.architectures import small


def digits_model():
    return small(10, 1)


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
