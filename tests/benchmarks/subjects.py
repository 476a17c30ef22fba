"""The networks and real images that are timed."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from exaid_agd import Classifier
from exaid_agd.classifier.normalize import Normalized
from exaid_agd.data.datasets import load_dataset
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.images import ImageSet
from exaid_agd.models.architectures import ResNet20, resnet18
from exaid_agd.models.weights import load_weights
from tests.benchmarks.racing import DEVICE, SCALE

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def data_folder():
    if "EXAID_AGD_DATA" not in os.environ:
        raise SystemExit("Benchmarks need real images: set EXAID_AGD_DATA (see docs/speed.md).")
    return Path(os.environ["EXAID_AGD_DATA"]).resolve()


def resnet18_weights():
    return data_folder() / "classifiers/resnet18-cifar10.safetensors"


@cache
def _source(name, side):
    return load_dataset("folder", data_folder() / name, Preprocessing(side, side), Path()).source


def cifar(start, stop):
    return _source("cifar10", 32).take(torch.arange(start, stop))


@dataclass
class Subject:
    name: str
    network: nn.Module
    normalisation: tuple
    head: nn.Module
    references: ImageSet
    images: ImageSet  # The network never saw these, or the references.
    large: int  # Images in a large batch.

    def classifier(self, precision):
        return Classifier(self.network, *self.normalisation, precision=precision)

    @cached_property
    def plain(self):
        """What the peers get. Its weights are frozen, which spares them those gradients."""
        return Normalized(self.network, *self.normalisation).to(DEVICE).eval().requires_grad_(False)

    @cached_property
    def correct(self):
        return self.images[
            self.classifier("float32").predict(self.images.pixels).cpu() == self.images.labels
        ]

    @cached_property
    def flops(self):
        with FlopCounterMode(display=False) as counter:
            self.plain(self.images[:1].images.to(DEVICE))
        return counter.get_total_flops()


@cache
def cifar_resnet18():
    load_weights(network := resnet18(), resnet18_weights())
    images = (cifar(20000, 20200), cifar(45000, 45000 + 100 * SCALE))
    return Subject(
        "ResNet-18, 32", network.to(DEVICE).eval(), (0.47, 0.25), network.fc, *images, 64 * SCALE
    )


@cache
def imagenet_resnet50():
    network = torchvision.models.resnet50()
    network.load_state_dict(timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict())
    rows = (torch.arange(24), 1000 + torch.arange(24 * SCALE))
    images = map(_source("imagenet-2k", 224).take, rows)
    return Subject(
        "ResNet-50, 224", network.to(DEVICE).eval(), IMAGENET, network.fc, *images, 8 * SCALE
    )


@cache
def untuned():
    """No speed-up was chosen with this one in view."""
    load_weights(network := ResNet20(), data_folder() / "classifiers/resnet20-12fca82f.th")
    images = (cifar(58000, 58200), cifar(59000, 59400))
    return Subject(
        "ResNet-20, 32", network.to(DEVICE).eval(), IMAGENET, network.linear, *images, 256
    )


SUBJECTS = {"resnet18": cifar_resnet18, "resnet50": imagenet_resnet50, "untuned": untuned}
