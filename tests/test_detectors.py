from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from exaid_agd import Classifier, InputError
from exaid_agd.attacks import FGSM, PGD
from exaid_agd.detectors import DETECTORS, make_detector
from exaid_agd.detectors.exaid.examples import correct_examples, wrong_examples
from exaid_agd.detectors.exaid.opinion import Opinion
from exaid_agd.detectors.tools.forest import Forest, fit_forest
from exaid_agd.guard.steps import MIXTURE, FitAttack, attack_correct, fit_detector, run_plan
from exaid_agd.seeding import make_key
from tests.literal_agd import LiteralAgd

PLAN = [FitAttack(FGSM(epsilon=0.1))]
QUICK = {"trunk_steps": 40}
CASES = {
    "agd": ("agd", {}),
    "agd paper": ("agd", {"preset": "paper"}),
    "exaid_unknown": ("exaid_unknown", QUICK),
    "exaid_familiar": ("exaid_familiar", QUICK),
    "exaid_familiar paper": ("exaid_familiar", {"preset": "paper", "background": 3, "epochs": 4}),
    "second_opinion": ("second_opinion", QUICK),
    "margin": ("margin", {}),
}


@pytest.fixture(scope="module", params=CASES)
def fitted(request, classifier, fit_data):
    name, settings = CASES[request.param]
    return fit_detector(make_detector(name, **settings), classifier, fit_data, PLAN)


def test_every_detector_has_a_case():
    assert {name for name, _ in CASES.values()} == set(DETECTORS)


def test_every_detector_meets_the_contract(fitted, classifier, digits):
    clean = digits[500:650]
    rows, attacked = attack_correct(classifier, FGSM(epsilon=0.2, stop="first"), clean, 0)
    images = torch.cat([clean.pixels[rows], attacked.successful.pixels])
    state = torch.get_rng_state()
    scores = fitted.score(images)
    assert torch.equal(state, torch.get_rng_state())
    assert roc_auc_score(torch.arange(len(images)) >= len(rows), scores) > 0.65

    with torch.inference_mode():
        alone = torch.cat([fitted.score(image[None] / 255) for image in images[:8]])
        assert fitted.score(images[:0]).shape == (0,)
    torch.testing.assert_close(alone, scores[:8], atol=1e-3, rtol=1e-3)

    restored = type(fitted)(**fitted.settings).load(classifier, dict(fitted.state))
    torch.testing.assert_close(restored.score(images), scores)


@pytest.mark.parametrize("settings", [{"preset": "paper"}, {"perturbations": 2, "top_k": 2}])
def test_agd_equals_the_literal_algorithm(settings, classifier, fit_data, digits):
    # No reference is a 3, so those queries take the nearest of any class.
    data = replace(fit_data, reference=fit_data.reference[fit_data.reference.labels != 3])
    agd = fit_detector(make_detector("agd", **settings), classifier, data, PLAN)
    images = digits[500:530].images
    observed = classifier.observe(images)
    assert (observed.predicted == 3).any()
    model = Classifier(classifier.plain).plain.double()
    references = data.reference[classifier.predict(data.reference.pixels) == data.reference.labels]
    steps = np.atleast_1d(agd.step).tolist()
    network = model.network.network
    stages = [] if "preset" in settings else [network[1]]
    literal = LiteralAgd(
        model, network[-1], references.images.double(), references.labels, steps, agd.top_k, stages
    )
    copies = agd.perturbed(images).transpose(0, 1).double()
    expected = torch.stack(
        [literal.features(x.double(), c) for x, c in zip(images, copies, strict=True)]
    )
    for _ in range(2):  # The second time, the prototypes' directions are remembered.
        errors = (agd.features(observed) - expected).abs()
        assert errors.max() < 0.02  # A gradient next to zero can change sign.
        assert errors.median() < 1e-4


def test_agds_noise_follows_from_the_key_and_the_image(classifier, fit_data):
    first, second = (
        fit_detector(make_detector("agd"), classifier, replace(fit_data, key=make_key(None)), PLAN)
        for _ in range(2)
    )
    images = 0.25 + torch.rand(50, 1, 8, 8) / 2
    noise = first.perturbed(images)[0] - images
    assert 7.9 / 255 < noise.abs().max() < 8.001 / 255
    assert torch.equal(first.perturbed(images[7:8])[0, 0], first.perturbed(images)[0, 7])
    assert not torch.allclose(noise[0], noise[1], atol=1e-3)
    assert not torch.equal(first.perturbed(images), second.perturbed(images))


def test_a_subclass_does_not_share_cached_features(classifier, fit_data):
    class Mine(DETECTORS["agd"]):
        pass

    ours, other, mine = (
        fit_detector(detector, classifier, fit_data, PLAN).feature_inputs
        for detector in (make_detector("agd"), make_detector("agd", trees=3), Mine())
    )
    assert ours == other != mine


def test_the_forest_scores_as_scikit_learn_does():
    features, queries = torch.randn(300, 6), torch.randn(200, 6)
    attacked = features[:, 0] * features[:, 1] > 0.2
    peer = RandomForestClassifier(
        30,
        criterion="entropy",
        min_samples_leaf=3,
        max_features=0.3,
        class_weight="balanced",
        random_state=1,
    ).fit(features, attacked)
    forest = Forest(fit_forest(features, attacked, 30, 3, seed=1), width=6)
    np.testing.assert_allclose(forest(queries), peer.predict_proba(queries)[:, 1], atol=1e-6)
    assert forest(torch.full((1, 6), torch.nan)).isnan().all()


@pytest.mark.parametrize(("array", "value"), [("children", 0), ("children", 10**6), ("feature", 6)])
def test_a_damaged_forest_is_refused(array, value):
    arrays = fit_forest(torch.randn(50, 6), torch.arange(50) < 25, 3, 1, seed=0)
    arrays[array][1] = value
    with pytest.raises(InputError, match="damaged"):
        Forest(arrays, width=6)


@pytest.mark.parametrize(("others", "per_image"), [(0, 1), (2, 3), (99, 4)])
def test_exaids_examples_follow_algorithm_1(others, per_image):
    predicted, labels = torch.tensor([0, 1, 2, 3]), torch.tensor([0, 2, 2, 1])
    correct, wrong = (
        correct_examples(predicted, labels, 4, others, 0),
        wrong_examples(predicted, labels),
    )
    assert correct.rows.tolist() == [0, 2]
    assert correct.classes[correct.positive].tolist() == [0, 2]
    assert [len(set(row)) for row in correct.classes.tolist()] == [per_image] * 2
    assert (wrong.rows.tolist(), wrong.classes.tolist()) == ([1, 3], [[1], [3]])
    assert not wrong.positive.any()


def test_exaid_needs_a_kind_of_negative(classifier, fit_data):
    detector = make_detector("exaid_unknown", other_classes=0, wrong_negatives=False, trunk_steps=1)
    with pytest.raises(InputError, match="kind of negative"):
        fit_detector(detector, classifier, fit_data, PLAN)


def test_only_the_familiar_exaid_sees_an_attack():
    assert make_detector("exaid_familiar").own_attacks == [FGSM(epsilon=0.1)]
    unknown = make_detector("exaid_unknown")
    assert not unknown.own_attacks
    assert not unknown.supervised


def test_exaids_evidence_ignores_a_maps_size_but_not_its_shape():
    opinion = Opinion(3, 4).eval()
    images, classes = torch.rand(2, 3, 32, 32), torch.tensor([[0], [1]])
    maps = torch.randn(2, 1, 3, 32, 32)
    evidence = opinion.evidence(images, classes, maps)
    torch.testing.assert_close(opinion.evidence(images, classes, 50 * maps), evidence)
    assert not torch.allclose(opinion.evidence(images, classes, maps.flip(3)), evidence)


def test_the_margin_is_two_sided(classifier, fit_data, digits):
    margin = fit_detector(make_detector("margin"), classifier, fit_data, ())
    assert margin.score(digits.pixels[500:]).median() == pytest.approx(0.5, abs=0.15)
    for attack in (PGD(epsilon=0.5), PGD(epsilon=0.5, stop="first")):
        attacked = attack_correct(classifier, attack, digits[500:540], 0)[1].successful
        assert margin.score(attacked.pixels).median() > 0.9


def test_larger_budgets_are_tried_only_while_successes_are_few(classifier, fit_data):
    reserves = [part for part in MIXTURE if part.reserve]
    for first, made in ((FGSM(epsilon=1 / 255), True), (FGSM(epsilon=0.5), False)):
        attacks = run_plan(classifier, [FitAttack(first), *reserves], fit_data.clean[:40], 0)
        assert (len(attacks) > 1) == made


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("agdd", {}, "Valid values: agd, exaid_unknown"),
        ("agd", {"muu": 3}, "Valid values: top_k, mu"),
        ("agd", {"preset": "best"}, "Valid values: default, paper"),
        ("agd", {"top_k": 0}, "top_k must be"),
        ("exaid_unknown", {"explainer": "lime"}, "deepshap"),
        ("pathlib:Path", {}, "not a subclass"),
    ],
)
def test_bad_names_and_settings_list_the_valid_ones(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        make_detector(name, **settings)
