"""Run one job, and leave its outcome in its folder whether or not it succeeds."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save_model

from exaid_agd.atomic import atomic_path
from exaid_agd.data.cache import Arrays, under
from exaid_agd.data.decode import to_pillow
from exaid_agd.errors import NoVerdict
from exaid_agd.experiment.evaluate import evaluate, scores_from
from exaid_agd.experiment.exchange import export
from exaid_agd.experiment.gallery import examples_of
from exaid_agd.experiment.identity import identify, setting_of
from exaid_agd.experiment.job import Job
from exaid_agd.experiment.parsing import parse_job
from exaid_agd.experiment.results import GALLERY_FILE, RESULT_FILE, Result
from exaid_agd.experiment.store import Store
from exaid_agd.experiment.tracking import GUARD_FILE, log_job
from exaid_agd.experiment.trial import Trial
from exaid_agd.guard.file import write_guard

WEIGHTS_FILE = "classifier.safetensors"


def run_job(config: dict[str, Any], folder: Path) -> None:
    job = parse_job(config)
    store = Store(Path(config["runs_dir"]).resolve() / "cache")
    result = Result(
        folder, identify(job, config), setting_of(job, config), config, computed=store.computed
    )
    (folder / RESULT_FILE).unlink(missing_ok=True)
    curves: Arrays = {}
    try:
        outcome = evaluate(job, store)
        _write_extras(job, config, store, folder)
        curves, result = under("curves", outcome), _written(result, outcome)
    except NoVerdict as why:
        (result := replace(result, status=why.status, error=str(why))).write()
    except Exception as error:
        with suppress(OSError):  # On a full disk, the first error is the one to show.
            (result := replace(result, error=str(error))).write()
        log_job(result, curves)
        raise
    log_job(result, curves)


def _written(result: Result, outcome: Arrays) -> Result:
    metrics = {name: value.item() for name, value in under("metrics", outcome).items()}
    if gallery := under("gallery", outcome):
        with atomic_path(result.folder / GALLERY_FILE) as path:
            to_pillow(gallery["picture"]).save(path, "PNG")
    result = replace(
        result,
        status="ok" if metrics["n_adversarial"] else "no successful attack",
        metrics=metrics,
        examples=examples_of(gallery),
    )
    result.write(scores_from(outcome))
    return result


def _write_extras(job: Job, config: dict[str, Any], store: Store, folder: Path) -> None:
    if config["export"]:
        trial = Trial(job, store)
        rows, attacked = trial.attempts.rows, trial.attempts.attacked
        export(folder / "images", trial.setting.test_rows[rows], trial.test[rows], attacked)
    if config["save_guard"] or config["wandb"]["upload_guard"]:
        write_guard((trial := Trial(job, store)).guard(), folder / GUARD_FILE)
        if job.model.recipe:  # A guard opens only with its own classifier.
            with atomic_path(folder / WEIGHTS_FILE) as path:
                save_model(trial.classifier.plain.network, str(path))
