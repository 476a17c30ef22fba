import pytest
import torch
import torch.nn.functional as F

from exaid_agd import Classifier, InputError
from exaid_agd.attacks import FGSM, PGD, BudgetedAttack, CarliniWagner, RandomNoise, run_attack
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


def test_cw_survives_rounding(plane):
    classifier, source, _, _ = plane
    assert run_attack(classifier, CarliniWagner(), source).success.all()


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
