"""The networks that experiments train and attack."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from exaid_agd.errors import require_choice
from exaid_agd.imports import names_code
from exaid_agd.models.spec import build_model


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


def googlenet(classes: int = 10, channels: int = 3) -> nn.Module:
    """torchvision's, without its side heads, and with a stem that keeps the resolution."""
    from torchvision.models import GoogLeNet

    network: nn.Module = GoogLeNet(classes, aux_logits=False, init_weights=False)
    network.conv1 = conv_block(channels, 64)
    network.maxpool1, network.maxpool2 = nn.Identity(), nn.Identity()
    return network


class _Block20(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.added else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added)) if self.added else x
        return F.relu(y)


class ResNet20(nn.Module):
    """He et al.'s CIFAR network, whose shortcuts slice and pad."""

    def __init__(self, classes: int = 10, channels: int = 3) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, 16, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block20(a, b), _Block20(b, b), _Block20(b, b))
            for a, b in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer3(self.layer2(self.layer1(F.relu(self.bn1(self.conv1(x))))))
        return self.linear(F.avg_pool2d(x, x.shape[2:]).view(x.size(0), -1))


ARCHITECTURES: dict[str, Callable[[int, int], nn.Module]] = {
    "small": small,
    "resnet18": resnet18,
    "resnet20": ResNet20,
    "resnet34": resnet34,
    "googlenet": googlenet,
}
# ImageNet models, by their timm names. They come with weights.
PRETRAINED = {"resnet50": "resnet50.tv_in1k", "densenet121": "densenet121.tv_in1k"}


def check_model_name(name: str) -> None:
    if not names_code(name):
        require_choice("model", name, [*ARCHITECTURES, *PRETRAINED])


def build_network(name: str, classes: int, channels: int) -> nn.Module:
    """One of ours, or the user's `package.module:factory`."""
    if name in ARCHITECTURES:
        return ARCHITECTURES[name](classes, channels)
    return build_model(PRETRAINED.get(name, name), None).module
