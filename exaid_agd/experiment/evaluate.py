"""Score a job's test images, and sum the scores up."""

import statistics
import time

import numpy as np
import torch

from exaid_agd.attacks import BudgetedAttack
from exaid_agd.classifier.observed import predictions_of
from exaid_agd.data.cache import Arrays, nested, under
from exaid_agd.data.images import ImageSet, to_float
from exaid_agd.experiment.adversary import REPORTED_RESUBMISSIONS, resubmit, score_noise
from exaid_agd.experiment.gallery import draw_gallery
from exaid_agd.experiment.job import Job
from exaid_agd.experiment.metrics import ADVERSARIAL, CLEAN, HARMLESS, KINDS, Scores, summarise
from exaid_agd.experiment.store import Store
from exaid_agd.experiment.trial import Trial


def evaluate(job: Job, store: Store) -> Arrays:
    """Arrays under "scores", "metrics", "curves" and "gallery". A repeated job loads no others."""
    return store("result", {"job": job}, lambda: _evaluate(Trial(job, store)))


def scores_from(result: Arrays) -> Scores:
    columns = {name: column.numpy() for name, column in under("scores", result).items()}
    return Scores(**columns | {"kind": np.array(KINDS)[columns["kind"]]})


def _evaluate(trial: Trial) -> Arrays:
    defence, test, cache = trial.defence, trial.test, trial.cache
    rows, attacked = trial.attempts.rows, trial.attempts.attacked
    groups = {
        CLEAN: (torch.arange(len(test)), test),
        ADVERSARIAL: (rows[attacked.success], attacked.successful),
    }
    if trial.job.threat.attack.is_control:
        groups[HARMLESS] = (rows[~attacked.success], attacked.images[~attacked.success])
    parts = {}
    for kind, (sources, images) in groups.items():
        scores, flagged = defence.judge(images, cache)
        parts[kind] = {
            "kind": torch.full((len(images),), KINDS.index(kind)),
            "source": trial.setting.test_rows[sources],
            "label": images.labels,
            "predicted": predictions_of(trial.classifier, images, cache),
            "score": scores.double(),
            "flagged": flagged,
        }
    columns = {name: torch.cat([part[name] for part in parts.values()]) for name in parts[CLEAN]}
    # Clean images count toward the AUROC if they are classified correctly.
    columns["compared"] = (columns["kind"] == KINDS.index(CLEAN)) & (
        columns["label"] == columns["predicted"]
    )
    if trial.job.paired_clean:
        columns["compared"] &= torch.isin(columns["source"], parts[ADVERSARIAL]["source"])
    result = nested("scores", columns)
    found, start = defence.detector.features_of(test, cache), time.perf_counter()
    defence.detector.judge(found["features"]).cpu()
    seconds = float(found["seconds"]) + time.perf_counter() - start
    metrics = summarise(scores_from(result), trial.job.resamples) | {
        "ms_per_image": 1000 * seconds / len(test),
        **_attackers_view(trial, parts[ADVERSARIAL]["flagged"]),
    }
    numbers = {name: torch.from_numpy(np.array(value)) for name, value in metrics.items()}
    curves = nested("curves", under("curves", defence.detector.state)) | trial.setting.curves
    gallery = nested("gallery", draw_gallery(trial, parts[ADVERSARIAL]))
    return result | nested("metrics", numbers) | curves | gallery


def _attackers_view(trial: Trial, flagged: torch.Tensor) -> dict[str, float]:
    """Shares of the images that were attacked. Evasion is fooling without being flagged."""
    threat, attempts, seed = trial.job.threat, trial.attempts, trial.job.seed
    fooling, count = attempts.attacked.successful, len(attempts.rows) or np.nan
    trial.classifier.memory.clear()  # As before any stage.
    evaded = int((~flagged).sum())
    metrics = {"n_attacked": len(attempts.rows), "attack_success": len(fooling) / count}
    sources = trial.test[attempts.rows[attempts.attacked.success]]
    metrics |= {"evasion": evaded / count, "median_l2": _median_distance(sources, fooling)}
    metrics |= attempts.metrics
    if threat.resubmissions:
        budget = threat.attack.epsilon if isinstance(threat.attack, BudgetedAttack) else 1.0
        needed = resubmit(
            trial.defence, sources[flagged], fooling[flagged], budget, threat.resubmissions, seed
        )
        for times in (*REPORTED_RESUBMISSIONS, threat.resubmissions):
            if times <= threat.resubmissions:
                metrics[f"evasion_after_{times}"] = (evaded + int((needed <= times).sum())) / count
    if threat.redraws > 1 and len(fooling):
        metrics["score_noise"] = score_noise(
            trial.defence, fooling, threat.redraws, seed, trial.cache
        )
    return metrics


def _median_distance(sources: ImageSet, attacked: ImageSet) -> float:
    pairs = zip(sources.pixels, attacked.pixels, strict=True)
    distances = [float(to_float(source).dist(to_float(image))) for source, image in pairs]
    return statistics.median(distances or [np.nan])
