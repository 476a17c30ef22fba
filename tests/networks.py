"""Networks in the styles that users write them."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def settled(network, shape=(3, 32, 32)):
    """In eval mode, with batch norms that are far from the identity."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.5, 1.0)
            nn.init.normal_(module.bias, 0, 0.2)
    with torch.no_grad():
        network.train()(torch.rand(8, *shape))
    return network.eval()


class Residual(nn.Module):
    """One residual block. `relu` makes each of its three activations."""

    def __init__(self, relu=nn.ReLU, classes=5):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8))
        self.inner = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.down = nn.Conv2d(8, 16, 3, stride=2, padding=1)
        self.first, self.second, self.third = relu(), relu(), relu()
        self.head = nn.Linear(16, classes)

    def forward(self, x):
        x = self.first(self.stem(x))
        x = self.second(self.inner(x) + x)
        return self.head(self.third(self.down(x)).mean((2, 3)))


class Branching(nn.Module):
    """Takes another path for bright images, so no single trace describes it."""

    def __init__(self, network, threshold=0.3):
        super().__init__()
        self.network, self.threshold = network, threshold

    def forward(self, x):
        if x.mean() > self.threshold:
            return self.network(0.9 * x)
        return self.network(x)


def linear(shape=(1, 4, 4), classes=2):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], classes))


class EarlyExit(nn.Module):
    """Bright images leave through a head of another width."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(4, 12, 3), nn.ReLU())
        self.early, self.late = nn.Linear(4, 3), nn.Linear(12, 3)

    def forward(self, x):
        maps = self.first(x)
        if x.mean() > 0.7:
            return self.early(maps.mean((2, 3)))
        return self.late(self.second(maps).mean((2, 3)))


def with_own_relus(network):
    """With one out-of-place ReLU module per call, as captum and shap need."""
    traced = torch.fx.symbolic_trace(copy.deepcopy(network))
    for index, node in enumerate(traced.graph.nodes):
        module = traced.get_submodule(node.target) if node.op == "call_module" else None
        if node.target is F.relu or isinstance(module, nn.ReLU):
            node.op, node.target, node.kwargs = "call_module", f"relu_{index}", {}
            traced.add_submodule(node.target, nn.ReLU())
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced.eval()
