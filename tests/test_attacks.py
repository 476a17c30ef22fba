from dataclasses import replace
from unittest.mock import Mock

import foolbox
import numpy as np
import pytest
import scipy.ndimage
import torch
import torch.nn.functional as F

from exaid_agd import Classifier, InputError
from exaid_agd.attacks import (
    APGD,
    FGSM,
    PGD,
    ADef,
    Boundary,
    BudgetedAttack,
    CarliniWagner,
    DeepFool,
    Jpeg,
    RandomNoise,
    Square,
    Transfer,
    run_attack,
)
from exaid_agd.attacks.adef import smooth, warp
from exaid_agd.data.images import ImageSet
from tests.networks import linear

ATTACKS = [
    FGSM(epsilon=0.1),
    FGSM(epsilon=0.1, rounded=False),
    FGSM(epsilon=0.2, stop="first"),
    PGD(epsilon=0.1),
    PGD(epsilon=0.2, stop="first", rounded=False),
    CarliniWagner(searches=3, steps=40, initial_constant=1, step_size=0.1),
    RandomNoise(epsilon=0.5),
    Jpeg(quality=2),
    APGD(epsilon=0.1, steps=10),
    Square(epsilon=0.2, queries=50),
    DeepFool(),
    Boundary(steps=50),
    ADef(),
    ADef(candidates=3, rounded=False),
]


@pytest.fixture(scope="module")
def correct(classifier, digits):
    return digits[:40][classifier.predict(digits.pixels[:40]) == digits.labels[:40]]


@pytest.fixture
def plane():
    """A linear model, images near its boundary, and each one's logit gap and its gradient."""
    network = linear((1, 8, 8)).requires_grad_(False)
    weights = network[1].weight[0] - network[1].weight[1]
    network[1].bias[:] = torch.tensor([-weights.sum() / 2, 0])
    images = 0.35 + 0.3 * torch.rand(16, 1, 8, 8)
    logits = network(images)
    gaps = (logits[:, 0] - logits[:, 1]).abs()
    kept = gaps > 0.02
    source = ImageSet(images[kept], logits.argmax(1)[kept])
    return Classifier(network, precision="float32"), source, gaps[kept], weights


@pytest.mark.parametrize("attack", ATTACKS, ids=repr)
def test_every_attack_keeps_its_limits_and_reports_truly(attack, classifier, correct):
    with torch.inference_mode():
        result = run_attack(classifier, attack, correct)
    images = result.images.images
    assert images.min() >= 0
    assert images.max() <= 1
    assert (result.images.pixels.dtype == torch.uint8) == attack.rounded
    if isinstance(attack, BudgetedAttack):
        assert (images - correct.images).abs().max() <= attack.epsilon + 1e-6
    alone = torch.cat([classifier(image[None]).argmax(1) for image in images])
    assert result.success.any()
    assert torch.equal(result.success, alone != correct.labels)


def test_the_seed_decides_and_the_callers_generator_is_left_alone(classifier, correct):
    state = torch.get_rng_state()
    first, again, other = (run_attack(classifier, PGD(), correct, s).images for s in (0, 0, 1))
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert torch.equal(state, torch.get_rng_state())


def test_fgsm_follows_the_cross_entropy(classifier, correct):
    images = correct.images.double().requires_grad_()
    exact = Classifier(classifier.plain).plain.double()
    F.cross_entropy(exact(images), correct.labels).backward()
    expected = (images + 0.05 * images.grad.sign()).clamp(0, 1)
    found = run_attack(classifier, FGSM(epsilon=0.05, rounded=False), correct).images.images
    assert ((found - expected).abs() > 1e-6).double().mean() < 0.002


@pytest.mark.parametrize("kind", [FGSM, PGD])
def test_first_success_is_a_linear_models_smallest_budget(kind, plane):
    classifier, source, gaps, weights = plane
    result = run_attack(classifier, kind(epsilon=0.1, stop="first", rounded=False), source)
    sizes = (result.images.images - source.images).abs().amax((1, 2, 3))
    assert result.success.all()
    torch.testing.assert_close(sizes, gaps / weights.abs().sum(), atol=3e-4, rtol=0)


def test_cw_is_near_a_linear_models_smallest_norm(plane):
    classifier, source, gaps, weights = plane
    result = run_attack(classifier, CarliniWagner(rounded=False), source)
    ratios = (result.images.images - source.images).flatten(1).norm(dim=1) / (gaps / weights.norm())
    assert result.success.all()
    assert ratios.min() > 0.999
    assert ratios.max() < 1.25


def test_cw_is_near_it_on_a_large_image():
    network, image = linear((3, 224, 224)).requires_grad_(False), torch.full((1, 3, 224, 224), 0.5)
    weights = torch.randn(image.numel()) ** 3  # Uneven, so that Adam's first steps are far off.
    weights *= 20 / weights.norm()
    network[1].weight[:] = torch.stack([weights, 0 * weights])
    network[1].bias[:] = torch.tensor([4 - weights.sum() / 2, 0])
    classifier, source = (
        Classifier(network, precision="float32"),
        ImageSet(image, torch.tensor([0])),
    )
    found = run_attack(classifier, CarliniWagner(rounded=False), source).images.images
    assert 0.999 < (found - image).norm() / (4 / 20) < 1.1


@pytest.mark.parametrize(("attack", "excess"), [(DeepFool(), 1.05), (Boundary(), 1.25)])
def test_other_l2_attacks_are_near_it_too(attack, excess, plane):
    classifier, source, gaps, weights = plane
    result = run_attack(classifier, replace(attack, rounded=False), source)
    ratios = (result.images.images - source.images).flatten(1).norm(dim=1) / (gaps / weights.norm())
    assert result.success.all()
    assert 0.999 < ratios.min() <= ratios.max() < excess


def test_deepfool_is_foolboxs_with_one_forward_pass_a_step(classifier, correct, monkeypatch):
    images, attack = correct.images, foolbox.attacks.L2DeepFoolAttack(steps=3)
    expected = attack.run(foolbox.PyTorchModel(classifier.plain, (0, 1)), images, correct.labels)
    engine = classifier.engine(images.shape)
    monkeypatch.setattr(engine, "run", run := Mock(wraps=engine.run))
    found = DeepFool(steps=3).perturb(classifier, images, correct.labels)
    torch.testing.assert_close(found, expected.detach(), atol=1e-4, rtol=0)
    assert run.call_count == 3


@pytest.mark.parametrize(
    "attack", [CarliniWagner(), DeepFool(), Boundary(steps=100), ADef()], ids=str
)
def test_minimal_attacks_survive_rounding(attack, plane):
    classifier, source, _, _ = plane
    assert run_attack(classifier, attack, source).success.all()


@pytest.mark.parametrize("kind", [APGD, Square, Transfer])
def test_budgeted_attacks_win_just_where_a_linear_model_can_be_fooled(kind, plane):
    classifier, source, gaps, weights = plane
    needed = gaps / weights.abs().sum()
    epsilon = float(needed.median())
    second = {"source": Classifier(classifier.plain.network)} if kind is Transfer else {}
    success = run_attack(classifier, kind(epsilon=epsilon, rounded=False, **second), source).success
    assert success[needed < (0.5 if kind is Square else 0.95) * epsilon].all()
    assert not success[needed > 1.001 * epsilon].any()


def test_transfer_never_asks_the_classifier_for_a_gradient(classifier, correct):
    attack = Transfer(epsilon=0.3, source=Classifier(linear((1, 8, 8), 10)))
    other = Classifier(linear((1, 8, 8), 10))
    first, second = (run_attack(target, attack, correct).images for target in (classifier, other))
    assert first.fingerprint == second.fingerprint != correct.fingerprint


@pytest.mark.parametrize(
    "attack",
    [
        PGD(epsilon=0.4),
        FGSM(epsilon=0.3, stop="first"),
        Square(epsilon=0.5, queries=100),
        CarliniWagner(searches=2, steps=40, initial_constant=10, step_size=0.1, confidence=1),
        ADef(),
    ],
    ids=str,
)
def test_a_targeted_attack_succeeds_only_at_its_target(attack, classifier, correct, monkeypatch):
    monkeypatch.setattr(torch, "randint_like", lambda like, *limits: torch.full_like(like, 3))
    result = run_attack(classifier, replace(attack, targeted=True), correct)
    arrived = classifier.predict(result.images.pixels) == (correct.labels + 3) % 10
    assert torch.equal(result.success, arrived)
    untargeted = classifier.predict(run_attack(classifier, attack, correct).images.pixels)
    assert arrived.sum() > 1.5 * (untargeted == (correct.labels + 3) % 10).sum()


def test_cw_reaches_its_confidence(plane):
    classifier, source, _, _ = plane
    result = run_attack(classifier, CarliniWagner(confidence=0.5), source)
    leads = classifier.logits(result.images.pixels).diff().abs()
    assert result.success.all()
    assert 0.5 <= leads.min() <= leads.max() < 0.55


def test_boundary_goes_on_when_an_image_has_no_start():
    network = linear((1, 8, 8)).requires_grad_(False)
    network[1].weight[:] = torch.tensor([[0.0], [1.0]])
    network[1].bias[:] = torch.tensor([60.0, 0.0])  # Only nearly white images are of class 1.
    images = torch.tensor([0.5, 1.0]).view(2, 1, 1, 1).expand(2, 1, 8, 8)
    attack, source = Boundary(steps=5), ImageSet(images, torch.tensor([0, 1]))
    assert not run_attack(Classifier(network), attack, source[:1]).success.any()
    assert run_attack(Classifier(network), attack, source).success.all()


def test_adefs_blur_and_warp_are_scipys():
    image, field = torch.rand(1, 1, 6, 9), torch.randn(1, 2, 6, 9)
    blurred = scipy.ndimage.gaussian_filter(image[0, 0].numpy(), 1.0, mode="constant")
    np.testing.assert_allclose(smooth(image, 1.0)[0, 0], blurred, atol=1e-5)
    places = np.indices((6, 9)) + field[0].flip(0).numpy()
    warped = scipy.ndimage.map_coordinates(image[0, 0].numpy(), places, order=1, mode="nearest")
    np.testing.assert_allclose(warp(image, field)[0, 0], warped, atol=1e-5)


def test_one_adef_step_overshoots_a_linear_model_by_exactly_its_factor():
    """On a ramp, a warp changes pixels linearly, as the step assumes."""
    ramp = (0.1 + 0.04 * torch.arange(12.0) + 0.03 * torch.arange(12.0)[:, None])[None, None]
    network = linear((1, 12, 12)).requires_grad_(False)
    network[1].weight[:] = F.pad(torch.randn(2, 4, 4), [4] * 4).flatten(1)
    network[1].bias -= network(ramp)[0] - torch.tensor([0.1, 0.0])
    source = ImageSet(ramp, torch.tensor([0]))
    result = run_attack(Classifier(network), ADef(steps=1, rounded=False), source)
    assert network(result.images.pixels).diff().item() == pytest.approx(0.2 * 0.1, rel=1e-2)


def test_a_failed_cw_returns_the_clean_image(classifier, correct):
    feeble = CarliniWagner(searches=1, steps=1, initial_constant=1e-9)
    result = run_attack(classifier, feeble, correct)
    assert not result.success.any()
    assert torch.equal(result.images.pixels, correct.pixels)


def test_an_extremely_confident_model_is_still_attacked(plane):
    classifier, source, _, _ = plane
    sharp = Classifier(classifier.plain.network, std=1e-4, mean=0.5, precision="float32")
    source = ImageSet(source.pixels, sharp.predict(source.pixels))
    assert sharp.logits(source.pixels).softmax(1).amax() == 1
    assert run_attack(sharp, FGSM(epsilon=0.1), source).success.all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"epsilon": 8}, "8/255"), ({"epsilon": 0.001}, "vanishes"), ({"steps": 5}, "at least 20")],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        PGD(**settings)
