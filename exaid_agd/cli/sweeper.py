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
from omegaconf.errors import InterpolationKeyError, MissingMandatoryValue

from exaid_agd.errors import InputError, UnknownSetting, require, require_choice
from exaid_agd.experiment.job import parse_job
from exaid_agd.experiment.store import key_of
from exaid_agd.report import write_report

Axes = dict[str, list[str]]  # Each key's overrides, one per value.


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
    except InterpolationKeyError:
        require_choice("preset", config.detector.get("preset", "default"), config.scale.background)
        raise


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
            returns = self.runner.launch(jobs, initial_job_idx=0)
        finally:
            if any(folder.glob("*/result.json")):
                print(write_report(folder))
        if failed := sum(each.status != JobStatus.COMPLETED for each in returns):
            raise SystemExit(f"{failed} of {len(returns)} jobs failed.")

    def _jobs(self, arguments: Sequence[str]) -> list[list[str]]:
        """A setting such as detector.top_k applies to the jobs that have it, and some job must."""
        jobs: dict[str, list[str]] = {}
        refused: dict[str, UnknownSetting] = {}
        taken: set[str] = set()
        for overrides in self._expand(self._axes(arguments)):
            by_key = {each.partition("=")[0].lstrip("+"): each for each in overrides}
            while True:
                config = plain_config(
                    self.loader.load_sweep_config(self.master, [*by_key.values()])
                )
                try:
                    jobs.setdefault(key_of(parse_job(config)), [*by_key.values()])
                    break
                except UnknownSetting as error:
                    if not by_key.pop(error.key, None):
                        raise
                    refused[error.key] = error
            taken.update(by_key)
        for key in refused.keys() - taken:
            raise refused[key]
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
            for grid in config.grids or [{}]:
                axes = self._axes([f"{'++' * ('.' in key)}{key}={v}" for key, v in grid.items()])
                if "noise" in axes and (config.scale.stand_in or "noise.epsilon" in given):
                    axes["noise"] = axes["noise"][-1:]
                # A grid's settings, such as attack.stop, suit only its own choices from that group.
                tuned = {key.partition(".")[0] for key in axes if "." in key} & {*axes} & {*given}
                kept = {key: [value for value in given[key] if value in axes[key]] for key in tuned}
                yield from map(list, itertools.product(*(axes | fixed | kept).values()))
