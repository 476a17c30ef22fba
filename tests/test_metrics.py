import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from exaid_agd.experiment.metrics import Scores, auroc, auroc_interval, bootstrap, summarise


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


@pytest.mark.parametrize("attacks", [1, 10, 100])
@pytest.mark.parametrize("caught", [True, False])
def test_perfect_separation_has_clopper_and_pearsons_interval(attacks, caught):
    scores = make_scores(shift=50 if caught else -50, fooled=attacks / 200)
    exact = binomtest(attacks * caught, attacks).proportion_ci()
    assert auroc_interval(scores, 50) == pytest.approx(exact)


@pytest.mark.parametrize(("attacks", "shift"), [(1, 1), (3, 1), (10, 2.3), (30, 3.3)])
def test_the_interval_holds_the_true_auroc_with_few_attacks(attacks, shift):
    samples = (make_scores(shift=shift, seed=seed, fooled=attacks / 200) for seed in range(100))
    low, high = np.transpose([auroc_interval(scores, 50) for scores in samples])
    true = norm.cdf(shift / 2**0.5)
    assert ((low <= true) & (true <= high)).mean() >= 0.95
