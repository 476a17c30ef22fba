from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

from exaid_agd import Classifier, InputError
from exaid_agd.attacks import FGSM, PGD, AdaptiveOrthogonal, Opponent, run_attack
from exaid_agd.detectors import DETECTORS, ContractError, Detector, check_detector, make_detector
from exaid_agd.detectors.exaid.examples import correct_examples, wrong_examples
from exaid_agd.detectors.exaid.opinion import Opinion
from exaid_agd.detectors.tools.forest import Forest, fit_forest
from exaid_agd.guard.steps import MIXTURE, FitAttack, attack_correct, fit_detector, run_plan
from exaid_agd.seeding import make_key
from tests.literal_agd import LiteralAgd

PLAN = [FitAttack(FGSM(epsilon=0.1))]
QUICK = {"trunk_steps": 40}
CASES = {
    name: (name, QUICK if hasattr(DETECTORS[name], "trunk_steps") else {}) for name in DETECTORS
}
CASES |= {
    "agd paper": ("agd", {"preset": "paper"}),
    "exaid paper": ("exaid_familiar", {"preset": "paper", "background": 3, "epochs": 4}),
    "fused with the papers'": (
        "fused",
        {"parts": ["confidence"], "besides": ["flip", "neighbours", "agd", "exaid"], **QUICK},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_every_detector_meets_the_contract(case):
    name, settings = CASES[case]
    check_detector(make_detector(name, **settings))


@pytest.mark.parametrize("case", CASES)
def test_a_surrogate_has_the_scores_value_and_leads_downhill(case, classifier, fit_data, digits):
    name, settings = CASES[case]
    fitted = fit_detector(make_detector(name, **settings), classifier, fit_data, PLAN)
    rows, attacked = attack_correct(classifier, PGD(epsilon=0.2, stop="first"), digits[500:532], 0)
    state, images = torch.get_rng_state(), attacked.successful.images.requires_grad_()
    scores = fitted.score(images)
    assert (fitted.surrogate(images) - scores).abs().median() <= 0.01 * scores.std() + 1e-6
    assert torch.equal(state, torch.get_rng_state())

    def attacked_with(sign):
        opponent = Opponent("", lambda images: sign * fitted.surrogate(images), None)
        attack = AdaptiveOrthogonal(epsilon=0.2, steps=8, opponent=opponent)
        return run_attack(classifier, attack, digits[500:532][rows]).successful.pixels

    hidden, exposed = (fitted.score(attacked_with(sign)) for sign in (1, -1))
    assert (hidden[:, None] - exposed).sign().mean() < -0.4


@dataclass(kw_only=True, eq=False)
class Faulty(Detector):
    fault: str

    def learn(self, classifier, data):
        if self.fault == "classifier":
            classifier.plain.requires_grad_(True)
        if self.fault == "rebuilt":
            self.forgotten = True
        return {}

    def score(self, images):
        scores = -self.classifier.logits(images).softmax(1).amax(1)
        if self.fault == "rebuilt":
            assert self.forgotten
        if self.fault == "changed the images":
            images[:, 0, 0, 0] = 1
        return {
            "higher": scores.new_zeros(len(scores)),
            "shaped": scores[:, None],
            "batch": scores - scores.mean(),
            "NaN": scores.log(),
        }.get(self.fault, scores)

    def surrogate(self, images):
        return self.score(images) if self.fault == "gradient" else super().surrogate(images)


@pytest.mark.parametrize(
    "fault",
    ["higher", "shaped", "batch", "NaN", "rebuilt", "changed the images", "gradient", "classifier"],
)
def test_the_check_names_each_fault(fault):
    check_detector(Faulty(fault="none"))
    with pytest.raises(ContractError, match=fault):
        check_detector(Faulty(fault=fault))


def test_an_ablation_of_agd_keeps_the_features_that_it_names(classifier, fit_data, digits):
    def mean_of(**settings):
        detector = make_detector("agd", "paper", combiner="mean", **settings)
        return fit_detector(detector, classifier, fit_data, PLAN)

    whole = {"top_k": 3, "step": [0.001, 0.01], "layers": ["stage1", "logits"], "perturbations": 2}
    whole["mu"] = [8, 3]
    only = {"rank": [1, 2], "step": 0.01, "layer": "logits", "copy": 1, "mu": 3}
    sliced = mean_of(**whole, only=only)
    direct, images = mean_of(top_k=2, step=0.01, layers=["logits"]), digits.pixels[500:520]
    torch.testing.assert_close(sliced.score(images), direct.score(images))
    assert sliced.feature_inputs == mean_of(**whole).feature_inputs
    # Only beta is the same whatever the noise.
    betas = (mean_of(mu=mu, only={"cosine": "beta"}).score(images) for mu in (1, 30))
    torch.testing.assert_close(*betas)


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


def test_the_margin_is_a_two_sided_rank_of_the_logit_gap(classifier, fit_data, digits):
    top, classes = classifier.plain(digits.images).topk(2)
    gaps = top[:, 0] - top[:, 1]
    rising = gaps.argsort()[(classes[:, 0] == digits.labels)[gaps.argsort()]]
    narrow, usual, wide = rising[:50], rising[100:-100], rising[-50:]
    clean = usual[::20]
    margin = fit_detector(
        make_detector("margin"), classifier, replace(fit_data, clean=digits[clean]), ()
    )
    scores, between = margin.score(digits.pixels), usual[:-20]
    shares = np.interp(gaps[between], gaps[clean], np.linspace(0, 1, len(clean)))
    assert scores[between].numpy() == pytest.approx(abs(2 * shares - 1), abs=0.001)
    assert scores[narrow].min() > 1
    assert scores[wide].min() > 1


def test_larger_budgets_are_tried_only_while_successes_are_few(classifier, fit_data):
    reserves = [part for part in MIXTURE if part.reserve]
    for first, made in ((FGSM(epsilon=1 / 255), True), (FGSM(epsilon=0.5), False)):
        attacks = run_plan(classifier, [FitAttack(first), *reserves], fit_data.clean[:40], 0)
        assert (len(attacks) > 1) == made


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("agdd", {}, "Valid values: fused, agd"),
        ("agd", {"muu": 3}, "Valid values: top_k, mu"),
        ("agd", {"preset": "best"}, "Valid values: default, paper"),
        ("agd", {"top_k": 0}, "top_k must be"),
        ("exaid_unknown", {"explainer": "lime"}, "deepshap"),
        ("agd", {"only": {"rank": 5}}, "Valid values: 1, 2, 3, 4"),
        ("fused", {"without": "luck"}, "Valid values: confidence, median"),
        ("pathlib:Path", {}, "not a subclass"),
    ],
)
def test_bad_names_and_settings_list_the_valid_ones(name, settings, cause):
    with pytest.raises(InputError, match=cause):
        make_detector(name, **settings)
