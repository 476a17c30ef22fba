"""The adaptive attacks, and the checks that show whether they are weak."""

from dataclasses import replace

import pytest
import torch

from exaid_agd import Classifier, InputError
from exaid_agd.attacks import PGD, AdaptiveJoint, AdaptiveOrthogonal, Opponent, run_attack
from exaid_agd.data.cache import no_cache
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import make_detector
from exaid_agd.experiment.adversary import best_of, resubmit, score_noise
from exaid_agd.guard.defence import Defence
from exaid_agd.guard.steps import FitAttack, fit_detector
from tests.networks import linear


@pytest.fixture(scope="module")
def correct(classifier, digits):
    return digits[600:640][classifier.predict(digits.pixels[600:640]) == digits.labels[600:640]]


def through(guard, attack, images):
    result = run_attack(guard.classifier, attack, images)
    return float((result.success & ~guard(result.images.pixels).flagged).double().mean())


def defence_by(name, classifier, fit_data, digits):
    fitted = fit_detector(make_detector(name), classifier, fit_data, [FitAttack(PGD(epsilon=0.15))])
    return Defence.calibrated(fitted, digits[700:900], fit_data.key, 0.2)


@pytest.mark.parametrize("projection", ["opposing", "always", "never"])
def test_it_finds_a_linear_programs_optimum(projection):
    from scipy.optimize import linprog

    network, slope = linear((1, 8, 8)).requires_grad_(False), torch.randn(64)
    gap = network[1].weight[1] - network[1].weight[0]
    image, epsilon = torch.full((1, 1, 8, 8), 0.5), 0.1
    needed = 0.5 * epsilon * float(gap.abs().sum())
    network[1].bias -= network(image)[0] - torch.tensor([needed, 0])
    opponent = Opponent("", lambda images: (images - image).flatten(1) @ slope, None)
    attack = AdaptiveOrthogonal(
        epsilon=epsilon, rounded=False, projection=projection, opponent=opponent
    )
    result = run_attack(Classifier(network), attack, ImageSet(image, torch.tensor([0])))
    best = linprog(slope.numpy(), -gap[None].numpy(), [-needed], bounds=(-epsilon, epsilon)).fun
    assert result.success.all()
    assert best - 1e-4 <= opponent.surrogate(result.images.pixels) < 0.8 * best < 0


def test_the_sanity_checks_hold_against_fused(guard, correct):
    attack = AdaptiveOrthogonal(epsilon=0.15, steps=30, settle=True, opponent=guard.opponent())
    usual = through(guard, attack, correct)
    assert usual > through(guard, PGD(epsilon=0.15), correct) + 0.2
    assert through(guard, replace(attack, steps=60), correct) < usual + 0.15
    assert through(guard, replace(attack, epsilon=0.6, steps=60), correct) > 0.95


def test_the_joint_loss_lowers_agds_score(classifier, fit_data, digits, correct):
    defence = defence_by("agd", classifier, fit_data, digits)
    joint = AdaptiveJoint(epsilon=0.15, steps=20, opponent=defence.opponent())
    adaptive, oblivious = (
        defence.judge(run_attack(classifier, attack, correct).successful)[0].mean()
        for attack in (joint, PGD(epsilon=0.15))
    )
    assert adaptive < oblivious - 0.1


def test_the_attacker_does_not_have_the_key(classifier, fit_data, digits):
    first, second = (
        defence_by("rand1", classifier, replace(fit_data, key=key), digits) for key in (b"a", b"b")
    )
    images = digits[600:620].images
    assert torch.equal(first.opponent().surrogate(images), second.opponent().surrogate(images))
    assert not torch.equal(first.opponent().surrogate(images), first.detector.score(images))


def test_the_best_of_all_is_within_budget_and_no_worse_than_any_one(guard, correct):
    defence = Defence(guard.detector, guard.contents.calibration, guard.contents.key)
    attack = AdaptiveOrthogonal(epsilon=0.08, steps=10, opponent=guard.opponent())
    result, shares = best_of(attack, [], defence, correct, 0, no_cache)
    verdict = guard(result.images.pixels)
    assert (result.images.images - correct.images).abs().max() <= 0.08
    assert torch.equal(result.success, verdict.label != correct.labels)
    assert (result.success & ~verdict.flagged).double().mean() == shares["evasion_after_variants"]
    assert shares["evasion_after_variants"] > shares["evasion_after_oblivious"]
    assert shares["evasion_after_oblivious"] >= through(
        guard, PGD(epsilon=0.08, stop="first"), correct
    )


def test_a_longer_run_exposes_too_few_steps(guard, correct):
    defence = Defence(guard.detector, guard.contents.calibration, guard.contents.key)
    hasty = AdaptiveOrthogonal(epsilon=0.15, steps=1, opponent=guard.opponent())
    _, shares = best_of(hasty, [], defence, correct, 0, no_cache, longer=20)
    assert shares["evasion_after_longer_run"] > shares["evasion_after_variants"] + 0.1


def test_resubmitting_beats_a_random_detector_and_not_a_fixed_one(
    classifier, fit_data, digits, correct
):
    attacked = run_attack(classifier, PGD(epsilon=0.1), correct)
    shares, noise = {}, {}
    for name in ("rand1", "mahalanobis_unsupervised"):
        defence = defence_by(name, classifier, fit_data, digits)
        caught = attacked.success & defence.judge(attacked.images)[1]
        needed = resubmit(defence, correct[caught], attacked.images[caught], 0.1, 30, seed=0)
        shares[name] = needed.isfinite().double().mean()
        noise[name] = score_noise(defence, attacked.images[caught], 10, seed=0)
    assert shares["rand1"] > 0.5 > 0.2 > shares["mahalanobis_unsupervised"]
    assert noise["rand1"] > 10 * noise["mahalanobis_unsupervised"]


def test_an_adaptive_attack_needs_an_opponent(classifier, correct):
    with pytest.raises(InputError, match=r"guard\.opponent"):
        run_attack(classifier, AdaptiveJoint(), correct)
