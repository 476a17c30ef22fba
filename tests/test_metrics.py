import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from exaid_agd.experiment.metrics import Scores, auroc, bootstrap, summarise


def make_scores(count=200, shift=1.0, seed=0, fooled=0.5):
    """Normal scores with ties. A tenth of the clean images are misclassified, and score high."""
    random = np.random.default_rng(seed)
    wrong = np.arange(count) % 10 == 0
    attacked = np.flatnonzero(~wrong)[: int(fooled * count)]
    source = np.concatenate([np.arange(count), attacked])
    adversarial = np.arange(len(source)) >= count
    mistaken = adversarial | wrong[source]
    score = (random.normal(size=len(source)) + shift * mistaken).round(1)
    kind = np.where(adversarial, "adversarial", "clean")
    return Scores(kind, source, source % 3, (source + mistaken) % 3, score, score > 1.5, ~mistaken)


@pytest.mark.parametrize("shift", [1.0, -1.0])
def test_metrics_equal_scikit_learns_and_are_never_flipped(shift):
    scores = make_scores(shift=shift)
    metrics, attacked = summarise(scores, 50), scores.of("adversarial")
    kept = attacked | (scores.label == scores.predicted)
    assert metrics["auroc"] == pytest.approx(roc_auc_score(attacked[kept], scores.score[kept]))
    assert metrics["auroc_all_clean"] == pytest.approx(roc_auc_score(attacked, scores.score))
    assert (metrics["auroc"] > 0.5) == (shift > 0)
    assert metrics["fpr"] == (scores.score[:200] > 1.5).mean()
    assert metrics["tpr"] == (scores.score[200:] > 1.5).mean()
    assert (metrics["n_clean"], metrics["n_adversarial"]) == (180, 100)


def test_resampling_weights_equal_scikit_learns():
    scores = make_scores()
    attacked, weights = scores.of("adversarial"), np.random.default_rng(1).poisson(1, 300) * 1.0
    expected = roc_auc_score(attacked, scores.score, sample_weight=weights)
    assert auroc(scores, ~attacked, attacked, weights) == pytest.approx(expected)


def test_without_a_successful_attack_auroc_is_undefined():
    metrics = summarise(make_scores(fooled=0), 20)
    assert np.isnan([metrics[name] for name in ("auroc", "auroc_low", "auroc_high", "tpr")]).all()


def test_the_bootstraps_spread_matches_that_of_fresh_samples():
    fresh = [summarise(make_scores(seed=seed), 1)["auroc"] for seed in range(200)]
    assert bootstrap(make_scores(), 500).std() == pytest.approx(np.std(fresh), rel=0.2)
