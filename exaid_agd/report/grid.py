"""Results arranged as attacks against detectors, one grid per dataset, model and setting."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from exaid_agd.attacks.attack import describe_budget
from exaid_agd.experiment.identity import as_overrides
from exaid_agd.experiment.results import Result

LEAST_SUCCESSES = 50  # Fewer attacks are too few to rank or compare detectors on.


@dataclass(frozen=True)
class Cell:
    """One attack against one detector, with a result per seed."""

    attack: str
    family: str  # The attack without its noise level.
    detector: str
    results: Sequence[Result]

    @property
    def job(self) -> dict[str, Any]:
        return self.results[0].identity

    @property
    def scored(self) -> list[Result]:
        return [result for result in self.results if result.status == "ok"]

    @property
    def status(self) -> str:
        return "ok" if self.scored else self.results[0].status

    @property
    def level(self) -> float | None:
        """The budget or, as in the EXAID paper, C&W's initial constant."""
        return self.job["noise"] or self.job["variant"].get("attack.initial_constant")

    def values(self, metric: str) -> list[float]:
        found = (result.metrics.get(metric, math.nan) for result in self.results)
        return [value for value in found if not math.isnan(value)]

    def __getitem__(self, metric: str) -> float:
        """The mean over the seeds that have it, or NaN."""
        return statistics.fmean(self.values(metric) or [math.nan])


@dataclass(frozen=True)
class Grid:
    title: str
    fpr: float
    shared: list[str]  # Settings of the attacks and detectors that their labels leave out.
    cells: dict[tuple[str, str], Cell]

    @cached_property
    def attacks(self) -> list[str]:
        return list(dict.fromkeys(attack for attack, _ in self.cells))

    @cached_property
    def detectors(self) -> list[str]:
        return list(dict.fromkeys(detector for _, detector in self.cells))

    def of(self, detector: str) -> list[Cell]:
        return [cell for cell in self.cells.values() if cell.detector == detector]

    def where(self, keep: Callable[[Cell], object]) -> "Grid":
        return replace(self, cells={k: c for k, c in self.cells.items() if keep(c)})


def grouped(items: Iterable[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def varying(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each mapping without the entries that all have in common."""
    return [
        {k: v for k, v in own.items() if any(s.get(k) != v for s in settings)} for own in settings
    ]


def distinguishing_settings(results: Sequence[Result]) -> dict[str, list[str]]:
    """By setting, what tells it from the others on the same dataset and model."""
    found: dict[str, list[str]] = {}
    for group in grouped(results, _subject).values():
        # A scale's name stands for its many sizes.
        scales = grouped(group, lambda result: result.setting.get("scale.name", "unnamed"))
        for scale, alike in scales.items():
            settings = {setting_key(result): result.setting for result in alike}
            for key, own in zip(settings, varying([*settings.values()]), strict=True):
                found[key] = [f"scale={scale}"] * (len(scales) > 1) + as_overrides(own)
    return found


def setting_key(result: Result) -> str:
    return json.dumps(result.setting, sort_keys=True)


def grids_of(results: Sequence[Result]) -> list[Grid]:
    own, grids = distinguishing_settings(results), []
    for key, group in grouped(results, setting_key).items():
        seeds = sorted({result.identity["seed"] for result in group})
        smoke = ["a smoke run, whose figures mean nothing"] * group[0].setting["scale.stand_in"]
        seeding = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of {len(seeds)} seeds"
        grids.append(_grid(", ".join([*_subject(group[0]), seeding, *own[key], *smoke]), group))
    return grids


def _subject(result: Result) -> tuple[str, str]:
    return result.identity["dataset"], result.identity["model"]


def _grid(title: str, results: Sequence[Result]) -> Grid:
    labels: dict[tuple[int, str], dict[str, Any]] = {}
    shared = []
    for part in ("attack", "detector"):
        for name, group in grouped(results, lambda r: r.identity[part]).items():  # noqa: B023
            settings = [_settings(result, part) for result in group]
            differing = varying(settings)
            labels |= {(id(r), part): each for r, each in zip(group, differing, strict=True)}
            if common := {k: v for k, v in settings[0].items() if k not in differing[0]}:
                shared.append(" ".join([name, *as_overrides(common)]))

    def names(result: Result) -> tuple[str, str, str]:
        job, own = result.identity, labels[id(result), "attack"]
        first = ["first"] * (job["stop"] == "first" and job["noise"] is not None)
        unrounded = ["(unrounded)"] * (not job["rounded"])
        level = [describe_budget(job["noise"])] if job["noise"] else []
        apart_from_level = {k: v for k, v in own.items() if k != "initial_constant"}
        fitted = [f"(on {job['fit_attack']})"] * (job["fit_attack"] not in ("none", "mixture"))
        return (
            " ".join([job["attack"], *level, *first, *as_overrides(own), *unrounded]),
            " ".join([job["attack"], *first, *as_overrides(apart_from_level)]),
            " ".join([job["detector"], *as_overrides(labels[id(result), "detector"]), *fitted]),
        )

    cells = (Cell(a, f, d, group) for (a, f, d), group in grouped(results, names).items())
    return Grid(
        title,
        results[0].setting["fpr"],
        shared,
        {(cell.attack, cell.detector): cell for cell in cells},
    )


def _settings(result: Result, part: str) -> dict[str, Any]:
    variant = result.identity["variant"]
    return {k.partition(".")[2]: v for k, v in variant.items() if k.startswith(f"{part}.")}
