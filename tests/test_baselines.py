"""Each baseline against a closed form, a literal transcription or a peer library."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch
from pytorch_ood.detector import MahalanobisODIN, MultiMahalanobis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from exaid_agd import Classifier
from exaid_agd.attacks import FGSM
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import make_detector
from exaid_agd.detectors.baselines.anr import denoise, entropy
from exaid_agd.detectors.tools import filters
from exaid_agd.detectors.tools.examples import noisy_twins
from exaid_agd.detectors.tools.logistic import fit_best_logistic, log_odds
from exaid_agd.errors import TooFewReferences
from exaid_agd.guard.steps import FitAttack, attack_correct, fit_detector, run_plan

PLAN = [FitAttack(FGSM(epsilon=0.1))]


@pytest.fixture
def fit(classifier, fit_data):
    return lambda name, **settings: fit_detector(
        make_detector(name, **settings), classifier, fit_data, PLAN
    )


@pytest.fixture(scope="module")
def images(digits):
    return digits[500:560].images


def stages_of(network, images):
    """The three blocks' means, straight from the module."""
    return [network[:end]((images - 0.3) / 0.4).mean((2, 3)).detach().numpy() for end in (1, 2, 3)]


def softmax_change(classifier, images, views):
    return (classifier(images).softmax(1) - classifier(views).softmax(1)).abs().sum(1)


def test_mahalanobis_equals_pytorch_oods(fit, digits_network, fit_data, images):
    reference = fit_data.reference
    loader = DataLoader(TensorDataset((reference.images - 0.3) / 0.4, reference.labels), 100)
    peer = MultiMahalanobis(list(digits_network[:3])).fit(loader)
    expected = len(reference) * peer((images - 0.3) / 0.4)  # Its covariance is a sum, not a mean.
    found = fit("mahalanobis_unsupervised", ridge=1e-12).score(images)
    torch.testing.assert_close(found, expected.detach(), rtol=0.02, atol=0)

    stepping = MahalanobisODIN(digits_network[:5], eps=0.01 / 0.4).fit(loader)
    expected = 2 * len(reference) * stepping((images - 0.3) / 0.4).detach()
    inside = images.clamp(0, 1)
    detector = fit("mahalanobis", ridge=1e-12, step=0.01)
    found = detector.features(detector.classifier.observe(inside))[:, -1]
    assert ((found - expected).abs() / expected).median() < 1e-3


def test_mahalanobis_keeps_the_same_ridge_in_any_order(fit, images):
    def scores(ridge):
        return fit("mahalanobis", ridge=ridge, step=0).score(images)

    chosen = scores([1e-4, 100])
    assert torch.equal(chosen, scores([100, 1e-4]))
    assert torch.equal(chosen, scores(1e-4)) != torch.equal(chosen, scores(100))


def test_mahalanobis_ranks_alike_on_rank_deficient_features_at_any_scale(fit_data, images):
    narrow, wide, head = nn.Linear(64, 5), nn.Linear(5, 30, bias=False), nn.Linear(30, 10)
    orders = []
    for scale in (1e-4, 1, 1e4):
        scaled = nn.Linear(5, 30, bias=False)
        scaled.weight.data = scale * wide.weight.data
        classifier = Classifier(nn.Sequential(nn.Flatten(), narrow, scaled, head))
        detector = make_detector("mahalanobis_unsupervised").fit(classifier, fit_data)
        orders.append(detector.score(images).argsort().tolist())
    assert orders[0] == orders[1] == orders[2]


def test_lid_is_the_maximum_likelihood_estimate(fit, digits_network, fit_data, images):
    expected = []
    for known, queries in zip(
        *(stages_of(digits_network, each) for each in (fit_data.sample(100).images, images)),
        strict=True,
    ):
        distances, _ = NearestNeighbors(n_neighbors=20).fit(known).kneighbors(queries)
        expected.append(-20 / np.log(distances / distances[:, -1:]).sum(1))
    detector = fit("lid_unsupervised")
    found = detector.features(detector.classifier.observe(images))[:, 0]
    np.testing.assert_allclose(found, np.stack(expected, 1), rtol=1e-3)

    normal = scipy.stats.norm(detector.state["mean"], detector.state["deviation"])
    offsets = detector.score(images).numpy() + normal.logpdf(np.log(found.numpy())).sum(1)
    assert offsets.std() < 1e-4
    assert detector.score(fit_data.sample(5).pixels).isfinite().all()


def test_dknn_counts_dissenting_neighbours(fit, digits_network, classifier, fit_data, images):
    def nonconformity(queries, classes):
        total, reference = 0, fit_data.reference
        pairs = zip(
            *(stages_of(digits_network, x) for x in (reference.images, queries)), strict=True
        )
        for known, own in pairs:
            index = NearestNeighbors(n_neighbors=7, metric="cosine").fit(known - known.mean(0))
            rows = index.kneighbors(own - known.mean(0))[1]
            total += (reference.labels[rows] != classes[:, None]).sum(1)
        return total

    usual = nonconformity(fit_data.clean.images, fit_data.clean.labels)
    own = nonconformity(images, classifier.predict(images))
    credibility = (usual >= own[:, None]).float().mean(1)
    torch.testing.assert_close(fit("dknn", neighbours=7, stages=3).score(images), 1 - credibility)


@pytest.mark.parametrize("name", ["mahalanobis", "mahalanobis_unsupervised", "dknn"])
def test_one_reference_per_class_gives_no_verdict(name, classifier, fit_data):
    one_each = ImageSet(fit_data.reference.pixels[:10], torch.arange(10))
    with pytest.raises(TooFewReferences):
        fit_detector(make_detector(name), classifier, replace(fit_data, reference=one_each), PLAN)


def test_the_median_is_scipys(fit, classifier, images):
    assert filters.median(torch.arange(9.0).view(1, 1, 3, 3))[0, 0].tolist() == [
        [0, 1, 2],
        [3, 3, 4],
        [6, 6, 7],
    ]
    expected = torch.tensor(scipy.ndimage.median_filter(images.numpy(), (1, 1, 2, 2)))
    assert torch.equal(filters.median(images), expected)
    change = softmax_change(classifier, images, expected)
    torch.testing.assert_close(fit("median").score(images).float(), change, atol=1e-5, rtol=0)


def test_feature_squeezing_takes_the_largest_change(fit, classifier, images):
    views = (
        filters.median(images),
        (images * 3).round() / 3,
        filters.non_local_means(images, 13, 3, 2),
    )
    changes = torch.stack([softmax_change(classifier, images, view) for view in views])
    assert len(changes.argmax(0).unique()) > 1
    found = fit("feature_squeezing", bits=2).score(images)
    torch.testing.assert_close(found.float(), changes.amax(0), atol=1e-5, rtol=0)


def test_non_local_means_calms_noise_and_keeps_colours_and_edges():
    clean = torch.tensor([0.8, 0.4, 0.2]).view(1, 3, 1, 1).repeat(1, 1, 24, 24)
    clean[..., 12:] = clean[..., 12:].flip(1)
    noisy = clean + torch.randn_like(clean) * 2 / 255
    errors = (
        (each - clean).square().mean() for each in (filters.non_local_means(noisy, 11, 3, 4), noisy)
    )
    assert next(errors) < next(errors) / 2


def test_rand1_draws_gaussian_noise(fit, classifier, images):
    detector, grey = fit("rand1"), 0.4 + torch.rand(100, 1, 8, 8) / 5
    noise = (detector.views(grey)[0] - grey).flatten()
    assert scipy.stats.kstest(noise, scipy.stats.norm(0, 0.01).cdf).pvalue > 0.01
    change = softmax_change(classifier, images, detector.views(images)[0])
    torch.testing.assert_close(detector.score(images).float(), change, atol=1e-5, rtol=0)


def test_anrs_filter_and_entropy_follow_the_paper():
    pixels = torch.randint(256, (2, 3, 12, 12))
    counts = [[np.bincount(plane.flatten()) for plane in image] for image in pixels]
    expected = [np.mean([scipy.stats.entropy(c, base=2) for c in image]) for image in counts]
    np.testing.assert_allclose(entropy(pixels / 255), expected, rtol=1e-5)

    found, quantised = denoise(pixels / 255, 43, 7) * 255, pixels // 43 * 43
    for row, column in np.ndindex(6, 6):
        plane, y, x = quantised[0, 0], row + 3, column + 3
        smoothed = (
            plane[y - 3 : y + 4, x].sum() + plane[y, x - 3 : x + 4].sum() - plane[y, x]
        ) / 13
        nearer = min(plane[y, x], smoothed, key=lambda value: abs(value - pixels[0, 0, y, x]))
        assert float(found[0, 0, y, x]) == pytest.approx(float(nearer), abs=1e-3)


def test_tuning_improves_anr_on_other_images(fit, classifier, digits):
    clean = digits[500:900]
    rows, attacked = attack_correct(classifier, PLAN[0].attack, clean, 0)
    images = torch.cat([clean.pixels[rows], attacked.successful.pixels])
    published, tuned = (
        roc_auc_score(
            torch.arange(len(images)) >= len(rows), fit("anr", tuning_images=n).score(images)
        )
        for n in (0, 200)
    )
    assert tuned > published


def test_the_regression_is_scikit_learns_on_the_best_candidate():
    candidates, attacked = torch.randn(200, 3, 4), torch.arange(200) < 80
    candidates[attacked, 1] += 1
    state = fit_best_logistic(candidates, attacked)
    scaled = StandardScaler().fit_transform(candidates[:, 1].double())
    expected = LogisticRegression(alpha=0.01).fit(scaled, attacked).decision_function(scaled)
    assert state["choice"] == 1
    np.testing.assert_allclose(log_odds(state, candidates[:, 1]), expected, atol=1e-3)


def test_noisy_twins_are_as_large_as_the_attack_and_fool_far_less(classifier, fit_data):
    (made,) = run_plan(classifier, [FitAttack(FGSM(epsilon=13 / 255))], fit_data.clean, 0)
    (twins,) = noisy_twins(replace(fit_data, attacked=[made.successes], sources=[made.sources]))
    assert (twins.pixels.int() - made.sources.pixels).abs().amax((1, 2, 3)).unique().tolist() == [
        13
    ]
    assert (classifier.predict(twins.pixels) == twins.labels).double().mean() > 0.7
