"""Hydra's sweeper for this project.

Beyond the basic one, it runs several grids, checks every job before it starts any, drops jobs that
differ only in a setting that they ignore, and writes the report even if some fail.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import MissingMandatoryValue

from exaid_agd.cli.grids import Axes, jobs_of
from exaid_agd.cli.time_left import saying_time_left
from exaid_agd.errors import InputError, UnknownSetting, require
from exaid_agd.experiment.parsing import parse_job
from exaid_agd.experiment.store import key_of
from exaid_agd.experiment.tracking import log_sweep
from exaid_agd.report import write_report


def plain_config(config: DictConfig) -> dict[str, Any]:
    """Without Hydra's own settings, or the sweep's."""
    with open_dict(config):
        config.pop("hydra", None)
        config.pop("grids")
    try:
        return cast(
            "dict[str, Any]", OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        )
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} needs a value.") from error


def _with_owner(key: str, overrides: dict[str, str]) -> tuple[str | None, ...]:
    """A setting, and what decides whether a job has it: detector.mu, and detector=agd."""
    group = key.partition(".")[0]
    return key, *map(overrides.get, (group, f"{group}.name", "experiment"))


class GridSweeper(Sweeper):
    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.master, self.loader = config, hydra_context.config_loader
        self.runner = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        try:
            jobs = self._jobs(arguments)
        except InputError as error:
            raise SystemExit(f"Error: {error}") from None
        folder = Path(self.master.hydra.sweep.dir)
        try:
            with saying_time_left(folder, len(jobs)):
                returns = self.runner.launch(jobs, initial_job_idx=0)
        finally:
            if any(folder.glob("*/result.json")):
                print((report := write_report(folder)).summary)
                settings = self.loader.load_sweep_config(self.master, jobs[0]).wandb
                log_sweep(settings, folder, report.tables, report.figures, report.gallery)
        if failed := sum(each.status != JobStatus.COMPLETED for each in returns):
            raise SystemExit(f"{failed} of {len(returns)} jobs failed.")

    def _jobs(self, arguments: Sequence[str]) -> list[list[str]]:
        """A setting such as detector.top_k applies to the jobs that have it, and some job must."""
        jobs: dict[str, list[str]] = {}
        refused: dict[tuple[str | None, ...], UnknownSetting] = {}
        tried: set[frozenset[str]] = set()
        taken: set[str] = set()
        for overrides in self._expand(given := self._axes(arguments)):
            every = {each.partition("=")[0].lstrip("+"): each for each in overrides}
            # Composing is slow, so nothing is composed twice, or refused twice.
            while True:
                kept = {k: v for k, v in every.items() if _with_owner(k, every) not in refused}
                if (together := frozenset(kept.values())) in tried:
                    break
                config = plain_config(self.loader.load_sweep_config(self.master, [*kept.values()]))
                try:
                    jobs.setdefault(key_of(parse_job(config)), [*kept.values()])
                    tried.add(together)
                except UnknownSetting as error:
                    if not (keys := [k for k in kept if f"{k}.".startswith(f"{error.key}.")]):
                        raise
                    refused |= {_with_owner(key, every): error for key in keys}
            taken.update(kept)
        for (key, *_), refusal in refused.items():
            if key in given and key not in taken:
                raise refusal
        require(jobs, "The experiment has no job with these overrides.")
        return list(jobs.values())

    def _axes(self, arguments: Sequence[str]) -> Axes:
        axes = {}
        for override in OverridesParser.create(self.loader).parse_overrides(list(arguments)):
            key = override.get_key_element()
            if override.is_sweep_override():
                require(
                    override.is_discrete_sweep(), f"{override.input_line} is not a list of values."
                )
                axes[key.lstrip("+")] = [
                    f"{key}={value}" for value in override.sweep_string_iterator()
                ]
            else:
                axes[key.lstrip("+")] = [override.input_line or ""]
        return axes

    def _expand(self, given: Axes) -> Iterator[list[str]]:
        """Each experiment's grids, with the command line's values in place of their own."""
        choices = {key: given[key] for key in ("experiment", "scale") if key in given}
        for chosen in itertools.product(*choices.values()):
            config = self.loader.load_sweep_config(self.master, list(chosen))
            fixed = given | {key: [value] for key, value in zip(choices, chosen, strict=True)}
            grids = [
                self._axes([f"{'++' * ('.' in key)}{key}={v}" for key, v in grid.items()])
                for grid in config.grids or [{}]
            ]
            yield from jobs_of(grids, fixed, config.scale.stand_in)
