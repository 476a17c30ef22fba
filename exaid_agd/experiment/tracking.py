"""One W&B run per job. Nothing else imports W&B."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from exaid_agd.data.cache import Arrays
from exaid_agd.experiment.metrics import Scores, roc_points

Record = Callable[[Mapping[str, float], Arrays, Scores], None]


def choose_mode(mode: str) -> Any:
    """Never prompts for a key."""
    if mode != "auto":
        return mode
    if chosen := os.environ.get("WANDB_MODE"):
        return chosen
    import wandb

    return "online" if wandb.login(prompt=False, verify=False) else "offline"


@contextmanager
def tracked(
    config: Mapping[str, Any], identity: Mapping[str, Any], folder: Path
) -> Iterator[Record]:
    """Yields the function that logs the job's outcome. An exception marks the run as failed."""
    settings = config["wandb"]
    if (mode := choose_mode(settings["mode"])) == "disabled":
        yield lambda metrics, curves, scores: None
        return
    import wandb

    def record(metrics: Mapping[str, float], curves: Arrays, scores: Scores) -> None:
        for name, losses in curves.items():
            run.define_metric(f"{name}/loss", step_metric=f"{name}/epoch")
            for epoch, loss in enumerate(losses.tolist(), 1):
                run.log({f"{name}/epoch": epoch, f"{name}/loss": loss})
        run.log({name: value for name, value in metrics.items() if not math.isnan(value)})
        if points := roc_points(scores):
            table = wandb.Table(["fpr", "tpr"], points)
            run.log({"roc": wandb.plot.line(table, "fpr", "tpr", title="ROC")})

    run = wandb.init(
        project=settings["project"],
        entity=settings["entity"],
        group=folder.parent.name,
        name=f"{identity['detector']}-{identity['attack']}-{folder.name}",
        config={**config, "job": dict(identity)},
        dir=folder,
        mode=mode,
        reinit="create_new",
        settings=wandb.Settings(silent=True, console="off", x_disable_stats=True),
    )
    exit_code = 1
    try:  # As a context manager, the run would print a traceback for a user's mistake.
        yield record
        exit_code = 0
    finally:
        run.finish(exit_code)
