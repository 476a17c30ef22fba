import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from captum.attr import DeepLiftShap
from torch import nn

from exaid_agd import Classifier, InputError
from exaid_agd.explain import EXPLAINERS, DeepShap, UnsupportedOperation
from exaid_agd.models.architectures import ResNet20
from tests.networks import Branching, Residual, linear, settled, with_own_relus

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")


class PoolsTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3)
        self.pool, self.head = nn.MaxPool2d(3, 2, 1), nn.Linear(4, 5)

    def forward(self, x):
        return self.head(self.pool(self.second(self.pool(self.first(x).relu()))).mean((2, 3)))


NETWORKS = {
    "torchvision resnet18": torchvision.models.resnet18,
    "torchvision resnet50": torchvision.models.resnet50,
    "torchvision densenet": torchvision.models.densenet121,
    "torchvision googlenet": lambda: torchvision.models.googlenet(
        init_weights=False, transform_input=True
    ),
    "timm resnet": lambda: timm.create_model("resnet18"),
    "timm densenet": lambda: timm.create_model("densenet121"),
    "timm efficientnet": lambda: timm.create_model("test_efficientnet"),
    "resnet20": ResNet20,
    "one pool twice": PoolsTwice,
}


def exact(network):
    return Classifier(network, precision="float32")


@pytest.mark.parametrize("name", NETWORKS)
def test_maps_sum_to_the_change_in_the_logit(name):
    network = settled(NETWORKS[name]())
    images, background, classes = torch.rand(2, 3, 32, 32), torch.rand(3, 3, 32, 32) / 2, [1, 4]
    maps = DeepShap(exact(network), background)(images, classes)
    with torch.no_grad():
        expected = (network(images) - network(background).mean(0))[[0, 1], classes]
    assert maps.shape == images.shape
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(maps.sum((1, 2, 3)), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.ELU])
def test_maps_equal_captums_where_it_is_right(activation):
    network = settled(Residual(activation))
    images, background = torch.rand(3, 3, 12, 10), torch.rand(4, 3, 12, 10)
    classes = torch.tensor([0, 3, 1])
    expected = DeepLiftShap(network).attribute(images, background, target=classes)
    maps = DeepShap(exact(network), background)(images, classes)
    assert (maps - expected).norm() < 1e-3 * expected.norm()


def test_maps_equal_captums_on_a_trained_resnet(cifar_resnet, cifar):
    images, background = ((cifar(*rows).images) for rows in ((45000, 45002), (20000, 20004)))
    peer = DeepLiftShap(with_own_relus(cifar_resnet))
    expected = peer.attribute((images - 0.47) / 0.25, (background - 0.47) / 0.25, target=3)
    for precision, least in (("float32", 0.99999), ("bfloat16", 0.999)):
        classifier = Classifier(cifar_resnet, 0.47, 0.25, precision=precision)
        maps = DeepShap(classifier, background)(images, [3, 3])
        assert F.cosine_similarity(maps.flatten(1), expected.flatten(1)).min() > least


@pytest.mark.parametrize(
    "relu",
    [F.relu, torch.relu, torch.Tensor.relu_, nn.ReLU(inplace=True), lambda x: nn.ReLU()(x)],
    ids=["F.relu", "torch.relu", "relu_", "one in-place module", "made in forward"],
)
def test_every_spelling_of_relu_gives_the_same_maps(relu):
    plain, other = settled(Residual()), Residual(lambda: relu).eval()
    other.load_state_dict(plain.state_dict())
    images, background = torch.rand(2, 3, 8, 8), torch.rand(3, 3, 8, 8)
    maps = [DeepShap(exact(network), background)(images, [0, 1]) for network in (plain, other)]
    torch.testing.assert_close(*maps)


def test_chunks_and_blocks_do_not_change_the_maps():
    network = settled(Residual())
    images, background = torch.rand(5, 3, 8, 8), torch.rand(7, 3, 8, 8)
    classes = torch.randint(5, (5, 4))
    whole = DeepShap(exact(network), background)
    expected = torch.stack([whole(images, column) for column in classes.T], 1)
    narrow = exact(network)
    narrow.engine(images.shape).rows = 3
    torch.testing.assert_close(
        DeepShap(narrow, background, memory=20_000)(images, classes), expected
    )


@pytest.mark.parametrize(
    ("network", "named"),
    [
        (Residual(lambda: torch.sin), "aten.sin"),
        (Residual(lambda: nn.Softmax(1)), "softmax"),
        (Branching(Residual()), "control flow"),
    ],
)
def test_an_operation_without_a_rule_is_named(network, named):
    with pytest.raises(UnsupportedOperation, match=named):
        DeepShap(exact(network), torch.rand(2, 3, 8, 8))


@pytest.mark.parametrize("name", EXPLAINERS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_linear_models_maps_are_weight_times_change(name, mode):
    network = linear(classes=3).requires_grad_(False)
    with mode():
        images, background = torch.rand(2, 1, 4, 4), torch.rand(1, 1, 4, 4).repeat(3, 1, 1, 1)
        maps = EXPLAINERS[name](exact(network), background)(images, [2, 0])
    change = images - (0 if name == "input_x_gradient" else background[0])
    torch.testing.assert_close(maps, network[1].weight[[2, 0]].view(2, 1, 4, 4) * change)


@pytest.mark.parametrize("name", EXPLAINERS)
def test_a_map_does_not_depend_on_the_batch(name):
    explain = EXPLAINERS[name](exact(settled(Residual())), torch.rand(3, 3, 8, 8))
    images = torch.rand(3, 3, 8, 8)
    torch.testing.assert_close(explain(images, [0, 1, 2])[2:], explain(images[2:], [2]))
    with pytest.raises(InputError, match="between 0 and 4"):
        explain(images, [0, 1, 5])
