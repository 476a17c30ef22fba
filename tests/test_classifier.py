import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from exaid_agd import Classifier, InputError
from exaid_agd.classifier import conv_step, hardware
from exaid_agd.classifier.conv_step import Conv
from exaid_agd.classifier.engines import AutogradEngine, GraphEngine
from exaid_agd.classifier.logits import loss_direction
from exaid_agd.classifier.memory import OVERHEAD_BYTES, Memory
from exaid_agd.models.architectures import ResNet20
from tests.networks import Branching, EarlyExit, Residual, linear, settled

SHAPE = (3, 32, 32)
TRACED = {
    "resnet18": lambda: torchvision.models.resnet18(num_classes=7),
    "resnet20": ResNet20,
    "mobilenet": lambda: timm.create_model("mobilenetv3_small_050", num_classes=7),
}
UNTRACED = {
    "vit": lambda: timm.create_model("test_vit", img_size=32, num_classes=7),
    "branching": lambda: Branching(Residual()),
}


def cosine(first, second):
    return F.cosine_similarity(first.flatten().double(), second.flatten().double(), 0)


@pytest.mark.parametrize("packed", [True, False], ids=["oneDNN", "as on a GPU"])
@pytest.mark.parametrize("name", [*TRACED, *UNTRACED])
def test_logits_gradients_and_differences_equal_autograds(name, packed, monkeypatch):
    if not packed:
        monkeypatch.setattr(conv_step, "_can_pack", lambda like: False)
    network = settled((TRACED | UNTRACED)[name]())
    classifier = Classifier(network, (0.4, 0.5, 0.6), 0.25, precision="float32")
    engine = classifier.engine(SHAPE)
    assert isinstance(engine, GraphEngine if name in TRACED else AutogradEngine)

    def exact(images):
        mean = torch.tensor([0.4, 0.5, 0.6]).view(3, 1, 1)
        return torch.cat([network.double()((x[None].double() - mean) / 0.25) for x in images])

    images = torch.rand(5, *SHAPE).requires_grad_()
    weights = torch.randn(2, 5, engine.classes)
    steps = 0.01 * torch.randn(2, 5, *SHAPE).sign()
    logits, forward = exact(images), engine.run(images.detach())
    torch.testing.assert_close(classifier.logits(images), logits.float(), atol=2e-4, rtol=1e-3)
    gradients, changes = forward.gradients(weights), forward.changes(steps, ["logits"])["logits"]
    for k in range(2):
        (expected,) = torch.autograd.grad(logits, images, weights[k].double(), retain_graph=True)
        assert (gradients[k] - expected).norm() < 0.02 * expected.norm()
        fast = torch.autograd.grad(classifier.fast(images), images, weights[k])[0]
        assert (fast - expected).norm() < 0.02 * expected.norm()
        moved = exact(images + steps[k]) - logits
        assert (changes[k] - moved).norm() < 0.01 * moved.norm()


@given(
    kernel=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    stride=st.integers(1, 3),
    padding=st.integers(0, 3),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 1, 3]),
    size=st.tuples(st.integers(2, 12), st.integers(2, 12)),
    batch=st.sampled_from([1, 5]),
)
def test_convolution_and_its_transpose(kernel, stride, padding, dilation, groups, size, batch):
    assume(all(s + 2 * padding > dilation * (k - 1) for s, k in zip(size, kernel, strict=True)))
    module = nn.Conv2d(3, 6, kernel, stride, padding, dilation, groups).requires_grad_(False)
    step = Conv(module.weight, module.bias, [stride] * 2, [padding] * 2, [dilation] * 2, groups)
    images = torch.randn(batch, 3, *size, requires_grad=True)
    expected = module(images)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(step.forward(images.detach()), expected, atol=1e-4, rtol=1e-4)
    (transposed,) = step.transpose(grad, [images.shape[1:]])
    wanted = torch.autograd.grad(expected, images, grad)[0]
    torch.testing.assert_close(transposed, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("side", [15, 16])
def test_the_transpose_of_a_strided_stem(side):
    module = nn.Conv2d(3, 8, 7, 2, 3).requires_grad_(False)
    images = torch.randn(2, 3, side, side + 3, requires_grad=True)
    grad = torch.randn_like(output := module(images))
    step = Conv(module.weight, module.bias, [2, 2], [3, 3], [1, 1], 1)
    expected = torch.autograd.grad(output, images, grad)[0]
    torch.testing.assert_close(step.transpose(grad, [images.shape[1:]])[0], expected)


def test_a_step_under_bfloat16s_resolution_survives_it(cifar_resnet, cifar):
    images = cifar(45000, 45004).images
    steps = 0.0013 * torch.randn(1, *images.shape).sign()
    exact, reduced = (
        Classifier(cifar_resnet, 0.47, 0.25, precision=precision)
        .engine(SHAPE)
        .run(images)
        .changes(steps, ["embedding"])["embedding"]
        for precision in ("float32", "bfloat16")
    )
    assert cosine(exact, reduced) > 0.99


def test_labels_come_from_float32_at_any_precision():
    network, images = settled(Residual()), torch.rand(4, *SHAPE)
    logits = Classifier(network, precision="bfloat16").logits(images)
    torch.testing.assert_close(logits, network(images), atol=1e-5, rtol=1e-5)


def test_auto_precision_is_float32_without_native_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    monkeypatch.setattr(hardware, "has_bfloat16", hardware.has_bfloat16.__wrapped__)
    assert Classifier(linear()).precision == "float32"


def test_cuda_is_strict_inside_and_restored_after(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with hardware.strict_cuda, hardware.strict_cuda:
        assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (True, False)
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert not torch.backends.cudnn.allow_tf32
    assert (torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark) == (False, True)
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_the_callers_module_is_untouched():
    network = Residual().train()
    before = copy.deepcopy(network.state_dict())
    classifier = Classifier(network)
    classifier.fast(torch.rand(2, *SHAPE, requires_grad=True)).sum().backward()
    assert network.training
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    assert not any(module._forward_hooks for module in network.modules())
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def test_the_plain_path_is_twice_differentiable():
    network = nn.Sequential(linear(classes=3), nn.Tanh())
    images = torch.rand(1, 1, 4, 4)
    ours, theirs = (
        torch.autograd.functional.hessian(lambda x, f=f: f(x)[0, 0], images)
        for f in (Classifier(network), network)
    )
    assert theirs.abs().max() > 0
    torch.testing.assert_close(ours, theirs)


def test_layers_are_found_or_named():
    network, images = settled(TRACED["resnet18"]()), torch.rand(2, *SHAPE)
    found = Classifier(network)
    assert found.engine(SHAPE).layers.stages == ("maxpool", "layer1", "layer2", "layer3", "layer4")
    body = nn.Sequential(*list(network.children())[:-1])
    embedding = found.observe(images).embedding
    torch.testing.assert_close(embedding, body(images).flatten(1), atol=1e-4, rtol=1e-3)
    named = Classifier(network, embedding="layer1").observe(images).embedding
    torch.testing.assert_close(named, body[:5](images).flatten(1), atol=1e-4, rtol=1e-3)
    with pytest.raises(InputError, match=r"Unknown layer 'nope'.*layer1"):
        Classifier(network, embedding="nope").logits(images)


class Written(nn.Module):
    """`forward` gets the module and the images."""

    def __init__(self, forward):
        super().__init__()
        self.conv, self.head, self.own = nn.Conv2d(3, 6, 3), nn.Linear(6, 4), forward

    def pooled(self, x):
        return self.conv(x).relu().mean((2, 3), keepdim=True)

    def forward(self, x):
        return self.own(self, x)


ODD = {
    "squeezed": lambda m, x: m.head(m.pooled(x).squeeze()),
    "squeezed and untraced": lambda m, x: m.head(m.pooled(x).squeeze()).sin(),
    "a functional head": lambda m, x: F.linear(m.pooled(x).flatten(1), m.head.weight),
    "scaled by its batch": lambda m, x: m.head(m.pooled(x).flatten(1)) / x.max(),
}


@pytest.mark.parametrize("name", ODD)
def test_odd_models_give_each_images_own_logits_and_embedding(name):
    network, images = Written(ODD[name]), torch.rand(3, *SHAPE) * torch.rand(3, 1, 1, 1)
    for batch in (images, images[:1]):
        observed = Classifier(network).observe(batch)
        alone = torch.stack([network(image[None]).flatten() for image in batch])
        torch.testing.assert_close(observed.logits, alone)
        torch.testing.assert_close(observed.embedding, network.pooled(batch).flatten(1))


def test_a_pruned_model_is_copied():
    network, images = settled(Residual()), torch.rand(2, *SHAPE)
    prune.l1_unstructured(network.down, "weight", 0.5)
    torch.testing.assert_close(Classifier(network).logits(images), network(images))


def test_a_branching_model_sees_each_image_alone():
    network = EarlyExit()
    images = torch.stack([torch.full(SHAPE, 0.1), torch.full(SHAPE, 0.9)])
    classifier = Classifier(network)
    expected = torch.cat([network(image[None]) for image in images])
    torch.testing.assert_close(classifier.observe(images).logits, expected)
    assert classifier.engine(SHAPE).run(images).gradients(torch.ones(1, 2, 3)).abs().sum() > 0


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (torch.rand(2, *SHAPE) * 4 - 2, "normalised already"),
        (torch.rand(2, *SHAPE) * 255, "0 to 255"),
        (torch.rand(2, 32, 32, 3), "channels last"),
        (torch.rand(*SHAPE), "batch, channels"),
        (torch.zeros(2, *SHAPE, dtype=torch.int64), "uint8 or float"),
        (torch.rand(2, 1, 32, 32), "1 channels"),
        ([1, 2], "tensor or an array"),
    ],
)
def test_bad_images_are_named(images, cause):
    with pytest.raises(InputError, match=cause):
        Classifier(Residual(), (0.5, 0.5, 0.5)).logits(images)


def test_bytes_arrays_and_a_hair_outside_the_range_are_accepted():
    classifier = Classifier(settled(Residual()))
    pixels = torch.randint(256, (2, *SHAPE), dtype=torch.uint8)
    expected = classifier.logits(pixels / 255)
    for images in (pixels, pixels.numpy(), pixels.numpy() / np.float64(255), pixels / 255 - 3e-8):
        torch.testing.assert_close(classifier.logits(images), expected)
    assert classifier.logits(pixels[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (nn.Sequential(linear(), nn.Softmax(1)), "softmax"),
        (linear(classes=1), "at least two"),
        (nn.Sequential(linear(), nn.Sigmoid()), "sigmoid"),
        (Written(lambda m, x: (8 * x).round().flatten(1)), "no gradient"),
        (Written(lambda m, x: F.dropout(x).flatten(1)), "dropout"),
    ],
)
def test_bad_models_are_named(network, cause):
    with pytest.raises(InputError, match=cause):
        Classifier(network).logits(torch.rand(1, 1, 4, 4))


def test_the_loss_direction_does_not_underflow():
    logits = torch.tensor([[150.0, 1.0, 0.0]], dtype=torch.float64)
    rivals = logits[0, 1:].softmax(0).float()
    direction = loss_direction(logits.float(), torch.tensor([0]))
    torch.testing.assert_close(direction[0], torch.cat([torch.tensor([-1.0]), rivals]))


@pytest.mark.parametrize("name", ["resnet20", "vit"])
def test_threads_do_not_hear_each_other(name):
    classifier = Classifier(settled((TRACED | UNTRACED)[name]()))
    batches = torch.rand(8, 2, *SHAPE)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(classifier.observe, batches))
    for batch, observed in zip(batches, together, strict=True):
        torch.testing.assert_close(observed.embedding, classifier.observe(batch).embedding)


def test_the_memory_forgets_the_oldest_and_never_changes_what_it_gave_out():
    memory = Memory(3 * (40 + OVERHEAD_BYTES))
    memory.keep("owner", {(n, 0): torch.full((10,), float(n)) for n in range(3)})
    given = memory.recall("owner", [(0, 0)])
    memory.keep("owner", {(n, 0): torch.full((10,), float(n)) for n in range(3, 5)})
    kept = memory.recall("owner", [(n, 0) for n in range(5)])
    assert {key[0]: float(value.mean()) for key, value in kept.items()} == {0: 0, 3: 3, 4: 4}
    memory.keep("owner", {(n, 0): torch.ones(10) for n in range(5, 9)})
    assert not given[0, 0].any()
