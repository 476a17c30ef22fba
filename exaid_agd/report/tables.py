"""Results arranged as attacks against detectors."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from exaid_agd.attacks.attack import describe_budget
from exaid_agd.experiment.metrics import bootstrap, interval
from exaid_agd.experiment.results import Result

CONTROL = "second_opinion"
PAIRED_RESAMPLES = 1000


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def _variants(result: Result, section: str) -> list[str]:
    return [v.removeprefix(section) for v in result.identity["variant"] if v.startswith(section)]


def attack_family(result: Result) -> str:
    """The attack without its budget."""
    job = result.identity
    first = job["stop"] == "first" and job["noise"] is not None
    return " ".join([job["attack"], *["first"] * first, *_variants(result, "attack.")])


def attack_label(result: Result) -> str:
    job = result.identity
    budget = [] if job["noise"] is None else [describe_budget(job["noise"])]
    return " ".join([attack_family(result), *budget, *["(unrounded)"] * (not job["rounded"])])


def detector_label(result: Result) -> str:
    job = result.identity
    fitted = [] if job["fit_attack"] == "none" else [f"({job['fit_attack']})"]
    return " ".join([job["detector"], *_variants(result, "detector."), *fitted])


def by_setting(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Results that belong in one table, under a title that tells the tables apart."""
    common = set.intersection(*(set(result.identity["variant"]) for result in results))
    groups: dict[str, list[Result]] = {}
    for result in results:
        job = result.identity
        own = [
            v
            for v in job["variant"]
            if v not in common and not v.startswith(("attack.", "detector."))
        ]
        smoke = ["a smoke run, whose figures mean nothing"] * result.config["scale"]["stand_in"]
        title = ", ".join([job["dataset"], job["model"], f"seed {job['seed']}", *own, *smoke])
        groups.setdefault(title, []).append(result)
    return groups


def _percent(value: float, form: str = ".1f") -> str:
    return "n/a" if math.isnan(value) else format(100 * value, form)


def _grid(
    results: Sequence[Result], cell: Callable[[Result], str]
) -> tuple[list[str], list[list[str]]]:
    detectors = list(dict.fromkeys(map(detector_label, results)))
    cells: dict[str, dict[str, str]] = {}
    for result in results:
        text = "failed" if result.status == "failed" else cell(result)
        cells.setdefault(attack_label(result), {})[detector_label(result)] = text
    rows = [[attack, *(row.get(name, "") for name in detectors)] for attack, row in cells.items()]
    return ["Attack", *detectors], rows


def auroc_table(results: Sequence[Result]) -> Table:
    def cell(result: Result) -> str:
        value, low, high = (result.metrics[f"auroc{end}"] for end in ("", "_low", "_high"))
        return (
            "n/a"
            if math.isnan(value)
            else f"{_percent(value)} [{_percent(low, '.0f')}, {_percent(high, '.0f')}]"
        )

    header, rows = _grid(results, cell)
    fooled = {
        attack_label(
            r
        ): f"{r.metrics['n_adversarial']} ({_percent(r.metrics['attack_success'], '.0f')}%)"
        for r in results
        if r.metrics
    }
    rows = [[attack, fooled.get(attack, ""), *rest] for attack, *rest in rows]
    noisy = [r for r in results if not math.isnan(r.metrics.get("auroc_harmless", math.nan))]
    names, harmless = _grid(noisy, lambda result: _percent(result.metrics["auroc_harmless"]))
    for row in harmless:
        cells = dict(zip(names, row, strict=True))
        rows.append([f"{row[0]}, not fooling", "", *(cells.get(name, "") for name in header[1:])])
    note = (
        "Successful attacks against correctly classified clean images, with 95% intervals. "
        "Noise that fools nothing should score near 50."
    )
    return Table("AUROC, in percent", note, [header[0], "Fooled", *header[1:]], rows)


def threshold_table(results: Sequence[Result]) -> Table:
    def cell(result: Result) -> str:
        return f"{_percent(result.metrics['tpr'])} / {_percent(result.metrics['fpr'])}"

    note = "Attacks caught / false alarms on all clean images, at the calibrated threshold."
    return Table("At the threshold, in percent", note, *_grid(results, cell))


def paired_table(results: Sequence[Result]) -> Table:
    scored = [result for result in results if result.status == "ok"]

    def pairing(result: Result) -> str:
        """A control has the same attack, heads and examples."""
        settings = dict(result.config["detector"])
        if settings.get("adversarial_negatives") is None:
            settings["adversarial_negatives"] = settings["name"] == "exaid_familiar"
        shared = {k: v for k, v in settings.items() if k not in ("name", "explainer", "background")}
        return json.dumps([attack_label(result), shared], sort_keys=True)

    controls = {pairing(r): r for r in scored if r.identity["detector"] == CONTROL}

    def cell(result: Result) -> str:
        control = controls[pairing(result)]
        ours, theirs = result.scores(), control.scores()
        if not np.array_equal(ours.source, theirs.source):
            return "n/a"
        low, high = interval(
            bootstrap(ours, PAIRED_RESAMPLES) - bootstrap(theirs, PAIRED_RESAMPLES)
        )
        difference = result.metrics["auroc"] - control.metrics["auroc"]
        return "{} [{}, {}]".format(*(_percent(value, "+.1f") for value in (difference, low, high)))

    paired = [
        r for r in scored if r.identity["detector"].startswith("exaid_") and pairing(r) in controls
    ]
    note = f"EXAID's AUROC minus {CONTROL}'s on the same images, with paired 95% intervals."
    return Table("What the explanation adds, in points", note, *_grid(paired, cell))
