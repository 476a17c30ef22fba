"""Run one job, and leave its outcome in its folder whether or not it succeeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from exaid_agd.data.cache import under
from exaid_agd.experiment.evaluate import evaluate, scores_from
from exaid_agd.experiment.job import identify, parse_job
from exaid_agd.experiment.results import RESULT_FILE, Result
from exaid_agd.experiment.store import Store
from exaid_agd.experiment.tracking import tracked


def run_job(config: dict[str, Any], overrides: Sequence[str], folder: Path) -> None:
    job = parse_job(config)
    identity = identify(job, config, overrides)
    store = Store(Path(config["runs_dir"]).resolve() / "cache")
    (folder / RESULT_FILE).unlink(missing_ok=True)
    try:
        with tracked(config, identity, folder) as record:
            outcome = evaluate(job, store)
            scores = scores_from(outcome)
            metrics = {name: value.item() for name, value in under("metrics", outcome).items()}
            status = "ok" if metrics["n_adversarial"] else "no successful attack"
            Result(folder, identity, status, metrics, config, store.computed).write(scores)
            record(metrics, under("curves", outcome), scores)
    except Exception as error:
        if not (folder / RESULT_FILE).exists():  # A failure to log it does not undo a result.
            Result(folder, identity, "failed", {}, config, store.computed, str(error)).write()
        raise
