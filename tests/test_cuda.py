"""On a GPU, against the CPU and float64. These are skipped where there is none."""

import copy
from dataclasses import replace

import pytest
import timm
import torch

from exaid_agd import Classifier, Guard
from exaid_agd.attacks import AdaptiveJoint, AdaptiveOrthogonal, Blur, Transfer, run_attack
from exaid_agd.classifier.engines import GraphEngine
from exaid_agd.classifier.hardware import best_device
from exaid_agd.detectors import check_detector, make_detector
from exaid_agd.detectors.checking import trained_on_digits
from exaid_agd.explain import EXPLAINERS
from exaid_agd.models.architectures import googlenet
from exaid_agd.models.recipe import Recipe
from exaid_agd.models.training import train_classifier
from tests.networks import settled
from tests.test_attacks import ATTACKS
from tests.test_classifier import SHAPE, TRACED, UNTRACED, cosine
from tests.test_detectors import CASES

GPU = best_device()
NETWORKS = TRACED | UNTRACED | {"googlenet": lambda: googlenet(10, 3)}
NETWORKS["densenet"] = lambda: timm.create_model("densenet121", num_classes=7)
pytestmark = pytest.mark.skipif(GPU.type == "cpu", reason="There is no GPU.")


def on_gpu(network, precision="auto"):
    return Classifier(copy.deepcopy(network).to(GPU), 0.3, 0.4, precision=precision)


@pytest.fixture(scope="module")
def correct(classifier, digits):
    return digits[600:660][classifier.predict(digits.pixels[600:660]) == digits.labels[600:660]]


@pytest.fixture
def _tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.usefixtures("_tf32")
@pytest.mark.parametrize("name", NETWORKS)
def test_passes_equal_float64_even_if_the_caller_allows_tf32(name):
    network = settled(NETWORKS[name]())
    engine = on_gpu(network, "float32").engine(SHAPE)
    assert isinstance(engine, GraphEngine) == (name not in UNTRACED)

    def exact(images):
        return torch.cat([network.double()((x[None].double() - 0.3) / 0.4) for x in images])

    images = torch.rand(5, *SHAPE).requires_grad_()
    weights, steps = torch.randn(5, engine.classes), 0.0013 * torch.randn(5, *SHAPE).sign()
    logits, forward = exact(images), engine.run(images.detach().to(GPU))
    (gradient,) = torch.autograd.grad(logits, images, weights.double())
    moved = exact(images + steps) - logits
    change = forward.changes(steps[None].to(GPU), ["logits"])["logits"][0].cpu()
    assert (forward.logits.cpu() - logits).norm() < 1e-4 * logits.norm()
    assert cosine(forward.gradients(weights[None].to(GPU)).cpu(), gradient) > 0.999
    assert (change - moved).norm() < 0.01 * moved.norm()
    assert torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("name", EXPLAINERS)
def test_explanations_equal_the_cpus(name, precision, classifier, digits_network, digits):
    found, expected = (
        EXPLAINERS[name](each, digits.pixels[:4])(digits.pixels[4:12], digits.labels[4:12]).cpu()
        for each in (on_gpu(digits_network, precision), classifier)
    )
    assert cosine(found, expected) > 0.99


@pytest.mark.parametrize(
    "attack", [*ATTACKS, Blur(sigma=2), replace(ATTACKS[3], epsilon=0.2, targeted=True)], ids=str
)
def test_attacks_repeat_and_are_as_strong_as_on_the_cpu(
    attack, classifier, digits_network, correct
):
    found, again = (run_attack(on_gpu(digits_network), attack, correct) for _ in range(2))
    assert found.images.pixels.equal(again.images.pixels)
    assert found.success.sum() >= run_attack(classifier, attack, correct).success.sum() - 10
    assert (classifier.predict(found.successful.pixels) != found.successful.labels).all()


def test_attacks_that_need_a_second_model_or_a_guard(guard, digits_network, correct):
    moved = Guard(guard.contents, on_gpu(digits_network))
    for attack in (
        Transfer(epsilon=0.3, source=moved.classifier),
        AdaptiveJoint(epsilon=0.3, steps=20, opponent=moved.opponent()),
        AdaptiveOrthogonal(epsilon=0.3, steps=20, settle=True, opponent=moved.opponent()),
    ):
        assert run_attack(moved.classifier, attack, correct).success.double().mean() > 0.8


@pytest.mark.parametrize("case", CASES)
def test_every_detector_meets_the_contract(case):
    (name, settings), (network, images) = CASES[case], trained_on_digits(16)
    check_detector(make_detector(name, **settings), on_gpu(network), images[:600])


@pytest.mark.parametrize("case", CASES)
def test_a_guard_from_a_gpu_judges_alike_on_a_cpu(
    case, classifier, digits_network, digits, tmp_path
):
    (name, settings), pixels = CASES[case], digits.pixels[600:800]
    fitting = (digits.pixels[:600].to(GPU), digits.labels[:600].to(GPU))
    fitted = Guard.fit(on_gpu(digits_network), *fitting, make_detector(name, **settings), seed=0)
    fitted.save(tmp_path / "guard")
    found, expected = fitted(pixels.to(GPU)), Guard.load(tmp_path / "guard", classifier)(pixels)
    assert found.flagged.device.type == GPU.type
    assert found.label.cpu().equal(expected.label)
    assert (found.flagged.cpu() != expected.flagged).double().mean() <= 0.03
    assert (found.p_value.cpu() - expected.p_value).abs().median() <= 0.02


def test_a_seed_fixes_training(digits_network, digits):
    networks = [copy.deepcopy(digits_network) for _ in range(2)]
    for network in networks:
        train_classifier(network, digits[:600], Recipe(epochs=2), 0, GPU, "bfloat16")
    torch.testing.assert_close(*(network.state_dict() for network in networks), rtol=0, atol=0)
