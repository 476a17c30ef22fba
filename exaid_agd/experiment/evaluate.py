"""Fit a job's detector, calibrate it, and score the test split: the guard's own steps, cached."""

import math

import numpy as np
import torch

from exaid_agd.classifier.observed import is_correct, predictions_of
from exaid_agd.data.cache import Arrays, Cache, nested, under
from exaid_agd.detectors import FitData
from exaid_agd.errors import require
from exaid_agd.experiment.job import Job
from exaid_agd.experiment.metrics import ADVERSARIAL, CLEAN, HARMLESS, KINDS, Scores, summarise
from exaid_agd.experiment.setting import Setting, load_setting
from exaid_agd.experiment.store import Store
from exaid_agd.guard.calibration import Calibration
from exaid_agd.guard.steps import MIXTURE, FitAttack, attack_correct, fit_detector, score_set
from exaid_agd.seeding import make_key

LEAK_SIGMAS = 4


def evaluate(job: Job, store: Store) -> Arrays:
    """Arrays under "scores", "metrics" and "curves". A repeated job loads nothing else."""
    return store("result", {"job": job}, lambda: _evaluate(job, store))


def scores_from(result: Arrays) -> Scores:
    columns = {name: column.numpy() for name, column in under("scores", result).items()}
    return Scores(**columns | {"kind": np.array(KINDS)[columns["kind"]]})


def _evaluate(job: Job, store: Store) -> Arrays:
    setting = load_setting(job, store)
    classifier, splits, key = setting.classifier, setting.splits, make_key(job.seed)
    # Remembered directions carry the rounding of the batch that they were first computed in, so
    # a stage starts without them: its result must not depend on which job ran before.
    cache = store.within(
        classifier.memory.clear,
        classifier=classifier.fingerprint,
        architecture=job.model.name,
        precision=job.precision,
        device=job.device,
    )
    if job.model.weights:
        _check_weights(setting, cache)
    attacks: tuple[FitAttack, ...] = MIXTURE
    if job.fit_threat:
        share = min(1.0, (job.fit_threat.most_images or math.inf) / len(splits["fit"]))
        attacks = (FitAttack(job.fit_threat.attack, 0.0, share),)
    data = FitData(splits["reference"], splits["fit"], (), key, job.seed, cache)
    detector = fit_detector(job.detector, classifier, data, attacks)
    calibration = Calibration(score_set(detector, splits["calibration"], key, cache), job.fpr)

    test, attack = splits["test"], job.threat.attack
    rows, attacked = attack_correct(
        classifier, attack, test[: job.threat.most_images], job.seed, cache
    )
    groups = {
        CLEAN: (torch.arange(len(test)), test),
        ADVERSARIAL: (rows[attacked.success], attacked.successful),
    }
    if attack.is_control:
        groups[HARMLESS] = (rows[~attacked.success], attacked.images[~attacked.success])
    parts = []
    for kind, (sources, images) in groups.items():
        scored = score_set(detector, images, key, cache)
        parts.append(
            {
                "kind": torch.full((len(images),), KINDS.index(kind)),
                "source": setting.test_rows[sources],
                "label": images.labels,
                "predicted": predictions_of(classifier, images, cache),
                "score": scored.scores.double(),
                "flagged": calibration.flags(scored),
            }
        )
    result = nested("scores", {name: torch.cat([p[name] for p in parts]) for name in parts[0]})
    metrics = summarise(scores_from(result), job.resamples) | {
        "attack_success": float(attacked.success.double().mean()),
        "ms_per_image": 1000 * float(detector.features_of(test, cache)["seconds"]) / len(test),
    }
    numbers = {name: torch.from_numpy(np.array(value)) for name, value in metrics.items()}
    curves = nested("curves", under("curves", detector.state)) | setting.curves
    return result | nested("metrics", numbers) | curves


def _check_weights(setting: Setting, cache: Cache) -> None:
    """Weights trained on more rows than were declared do far better on those than on the test."""
    fit, test = (
        is_correct(setting.classifier, setting.splits[n], cache).double() for n in ("fit", "test")
    )
    pooled = torch.cat([fit, test]).mean()
    deviation = (pooled * (1 - pooled) * (1 / len(fit) + 1 / len(test))).sqrt()
    require(
        fit.mean() - test.mean() <= LEAK_SIGMAS * deviation,
        f"The weights get {fit.mean():.1%} of the fitting images right, but {test.mean():.1%} of "
        "the test images, so they were probably trained on the former. Set dataset.rows.train to "
        "the rows that they saw, and pin the other splits elsewhere or set them to null.",
    )
