"""One W&B run per job, and one per sweep. Nothing else imports W&B.

Each is logged after its files are written, so a failure here loses nothing.
"""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from exaid_agd.data.cache import Arrays
from exaid_agd.experiment.identity import as_overrides
from exaid_agd.experiment.metrics import roc_points
from exaid_agd.experiment.results import GALLERY_FILE, Result

log = logging.getLogger(__name__)
GUARD_FILE = "fitted.guard"
DOWNLOADED = ("digits", "cifar10", "svhn")


def choose_mode(mode: str) -> Any:
    """Never prompts for a key."""
    if mode != "auto":
        return mode
    if chosen := os.environ.get("WANDB_MODE"):
        return chosen
    import wandb

    return "online" if wandb.login(prompt=False, verify=False) else "offline"


def log_job(result: Result, curves: Arrays) -> None:
    job, folder, settings = result.identity, result.folder, result.config["wandb"]

    def record(wandb: Any, run: Any) -> None:
        for name, losses in curves.items():
            run.define_metric(f"{name}/loss", step_metric=f"{name}/epoch")
            for epoch, loss in enumerate(losses.tolist(), 1):
                run.log({f"{name}/epoch": epoch, f"{name}/loss": loss})
        run.log({name: value for name, value in result.metrics.items() if not math.isnan(value)})
        run.summary["status"] = result.status
        if result.status == "ok":
            table = wandb.Table(["fpr", "tpr"], roc_points(result.scores))
            run.log({"roc": wandb.plot.line(table, "fpr", "tpr", title="ROC")})
        if settings["upload_guard"] and result.metrics:
            run.log_artifact(str(folder / GUARD_FILE), name=f"guard-{run.id}", type="guard")

    # The identifying columns are flat, so that W&B groups and filters by them.
    config = {**job, "variant": " ".join(as_overrides(job["variant"])), "settings": result.config}
    name = f"{job['detector']}-{job['attack']}-{folder.name}"
    names = {"group": folder.parent.name, "job_type": "job", "name": name, "config": config}
    _logged(settings, folder, names, record, failed=result.status == "failed")


def log_sweep(
    settings: Mapping[str, Any],
    folder: Path,
    tables: Mapping[str, Sequence[Sequence[str]]],
    figures: Mapping[str, Path],
    gallery: Mapping[str, Result],
) -> None:
    """Tables have their header first."""

    def record(wandb: Any, run: Any) -> None:
        shown = [
            wandb.Image(str(result.folder / GALLERY_FILE), caption=caption)
            for caption, result in gallery.items()
            if settings["upload_images"] or _is_public(result)
        ]
        run.log(
            {f"tables/{name}": wandb.Table(list(t[0]), list(t[1:])) for name, t in tables.items()}
            | {f"figures/{name}": wandb.Image(str(path)) for name, path in figures.items()}
            | ({"gallery": shown} if shown else {})
        )

    names = {"group": folder.name, "job_type": "summary", "name": f"summary-{folder.name}"}
    _logged(settings, folder, names, record, failed=False)


def _is_public(result: Result) -> bool:
    """Any local path may hold the user's own images, whatever the dataset is called."""
    own = "dataset.path" in result.setting or "attack.path" in result.identity["variant"]
    return result.identity["dataset"] in DOWNLOADED and not own


def _logged(
    settings: Mapping[str, Any],
    folder: Path,
    names: Mapping[str, Any],
    record: Callable[[Any, Any], None],
    failed: bool,
) -> None:
    try:
        if (mode := choose_mode(settings["mode"])) == "disabled":
            return
        import wandb

        run = wandb.init(
            project=settings["project"],
            entity=settings["entity"],
            dir=folder,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", x_disable_stats=True),
            **names,
        )
        try:
            record(wandb, run)
        finally:
            run.finish(int(failed))
    except Exception as error:
        log.warning("W&B failed, and the results are safe in %s: %s", folder, error)
