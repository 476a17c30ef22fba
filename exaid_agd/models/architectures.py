"""The networks that experiments train and attack."""

from collections.abc import Callable
from functools import partial

from torch import nn

from exaid_agd.errors import require_choice


def conv_block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def small(classes: int = 10, channels: int = 3) -> nn.Module:
    """Three convolutions, for smoke runs and the quickstart."""
    return nn.Sequential(
        conv_block(channels, 16),
        conv_block(16, 32, stride=2),
        conv_block(32, 64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    )


def _resnet_for_32_pixels(name: str, classes: int = 10, channels: int = 3) -> nn.Module:
    """torchvision's network and key names, with a stem that keeps the resolution."""
    from torchvision.models import get_model

    network: nn.Module = get_model(name, num_classes=classes)
    network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    return network


resnet18 = partial(_resnet_for_32_pixels, "resnet18")
resnet34 = partial(_resnet_for_32_pixels, "resnet34")

ARCHITECTURES: dict[str, Callable[[int, int], nn.Module]] = {
    "small": small,
    "resnet18": resnet18,
    "resnet34": resnet34,
}


def build_network(name: str, classes: int, channels: int) -> nn.Module:
    require_choice("model", name, ARCHITECTURES)
    return ARCHITECTURES[name](classes, channels)
