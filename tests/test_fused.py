from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score

from exaid_agd import Guard
from exaid_agd.attacks import FGSM, PGD
from exaid_agd.detectors import make_detector
from exaid_agd.detectors.fused import combiner
from exaid_agd.experiment.store import Store
from exaid_agd.guard.steps import FitAttack, attack_correct, fit_detector

PLAN = [FitAttack(FGSM(epsilon=0.1))]


@pytest.mark.parametrize("attack", [PGD(epsilon=0.2, stop="first"), PGD(epsilon=0.2)], ids=str)
def test_the_default_guard_catches_both_ends(attack, guard, classifier, digits):
    clean = digits[600:800]
    rows, attacked = attack_correct(classifier, attack, clean, 0)
    scores = guard(torch.cat([clean.pixels[rows], attacked.successful.pixels])).score
    assert guard.card.detector == "fused"
    assert roc_auc_score(torch.arange(len(scores)) >= len(rows), scores) > 0.85


def test_a_verdict_names_evidence_for_flags_alone(guard, classifier, digits):
    attacked = attack_correct(classifier, PGD(epsilon=0.2), digits[600:640], 0)[1].successful
    verdict = guard(torch.cat([digits.pixels[600:640], attacked.pixels]))
    assert 0 < verdict.flagged.sum() < len(verdict.flagged)
    assert [bool(name) for name in verdict.evidence] == verdict.flagged.tolist()


def test_the_evidence_is_the_part_that_is_unusual(classifier, fit_data):
    detector = make_detector("fused", parts=["confidence", "median"])
    fused = fit_detector(detector, classifier, fit_data, PLAN)
    first, second = fused.state["widths"].tolist()
    features = torch.randn(900, first + second)
    features[300:600, 0] += 6
    features[600:, first] += 6
    weights = combiner.fit_combiner(features, torch.arange(900) >= 300, seed=0)
    fused.load(classifier, fused.state | {f"combiner.{n}": t for n, t in weights.items()})
    assert fused.evidence(features[300:]) == ["confidence"] * 300 + ["median"] * 300


def test_parts_without_enough_references_drop_out_and_the_card_says_so(classifier, digits):
    guard = Guard.fit(classifier, digits.pixels[:80], digits.labels[:80], fpr=0.2, seed=0)
    assert "lack of references per class: density, " in str(guard.card)
    assert "Evidence: confidence, median" in str(guard.card)


def test_an_ablation_computes_no_feature_again(classifier, fit_data, tmp_path):
    data = replace(fit_data, clean=fit_data.clean[:60], cache=Store(tmp_path))
    fit_detector(make_detector("fused", trunk_steps=2), classifier, data, PLAN)
    data.cache.computed.clear()
    fit_detector(make_detector("fused", trunk_steps=2, without="median"), classifier, data, PLAN)
    assert [stage.partition("/")[0] for stage in data.cache.computed] == ["detector"]
