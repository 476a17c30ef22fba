"""Reports from made-up scores, whose right summaries are known."""

import csv
import re

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from exaid_agd.cli.main import main
from exaid_agd.experiment.metrics import Scores, summarise
from exaid_agd.experiment.results import Result
from exaid_agd.report import figures, write_report
from exaid_agd.report.grid import grids_of
from exaid_agd.report.styles import LOOKS, styles_of
from exaid_agd.text import percent_interval

COUNT = 100


def job(folder, detector, attack, shift, fooled=COUNT, setting=(), **identity):
    """Scores are normal, and attacks' are higher by `shift`. No shift is a failed job."""
    identity = {
        **{"dataset": "digits", "model": "small", "attack": attack, "noise": 0.1, "stop": "budget"},
        **{"rounded": True, "threat": "oblivious", "detector": detector, "fit_attack": "none"},
        **{"seed": 0, "variant": {}, **identity},
    }
    place = folder / str(len(list(folder.glob("*/result.json"))))
    described = (place, identity, {"scale.stand_in": False, "fpr": 0.05, **dict(setting)}, {})
    if shift is None:
        Result(*described, error="out of luck").write()
        return Result.read(place)
    source = np.concatenate([np.arange(COUNT), np.arange(fooled)])
    attacked = np.arange(len(source)) >= COUNT
    score = np.random.default_rng([identity["seed"], len(attack)]).normal(shift * attacked)
    kind = np.where(attacked, "adversarial", "clean")
    scores = Scores(kind, source, 0 * source, attacked.astype(int), score, score > 1.6, ~attacked)
    Result(*described, "ok", summarise(scores, 50) | {"ms_per_image": 2.0}).write(scores)
    return Result.read(place)


def table(folder, name):
    with (folder / "tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "KINDS", ())


@pytest.mark.usefixtures("no_figures")
def test_the_leaderboard_ranks_by_the_worst_cell_that_counts(tmp_path):
    steady = [job(tmp_path, "steady", attack, 2) for attack in ("fgsm", "pgd")]
    job(tmp_path, "uneven", "fgsm", 9), job(tmp_path, "uneven", "pgd", 1.7)
    job(tmp_path, "unfinished", "fgsm", 9), job(tmp_path, "unfinished", "pgd", None)
    job(tmp_path, "steady", "rare", -5, fooled=49), job(tmp_path, "uneven", "rare", 9, fooled=49)
    job(tmp_path, "uneven", "stray", 9)
    job(tmp_path, "steady", "blur", -5, threat="control")
    job(tmp_path, "steady", "fgsm", -5, variant={"attack.jpeg": 75})
    write_report(tmp_path)
    first, *others = table(tmp_path, "leaderboard")
    assert [row["Detector"] for row in others] == ["uneven", "unfinished (1 of 2 cells)"]
    aurocs = [roc_auc_score(r.scores.kind != "clean", r.scores.score) for r in steady]
    assert first["Worst AUROC"].startswith(f"{100 * min(aurocs):.1f} ")
    assert first["Mean AUROC"] == f"{100 * np.mean(aurocs):.1f}"
    always = np.mean(steady[0].scores.flagged[COUNT:] & steady[1].scores.flagged[COUNT:])
    assert first["Always caught"] == f"{100 * always:.1f}"
    assert table(tmp_path, "auroc")[1]["unfinished"] == "failed"
    assert "out of luck" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("no_figures")
def test_sweeps_merge_and_seeds_are_averaged(tmp_path):
    job(tmp_path / "first", "agd", "pgd", 0)  # Run again below.
    values = [
        100 * job(tmp_path / f"later {s}", "agd", "pgd", 1, seed=s).metrics["auroc"]
        for s in range(3)
    ]
    job(tmp_path / "other", "agd", "pgd", 1, setting={"fpr": 0.01})
    assert main(["report", str(tmp_path)]) == 0
    (row,) = table(tmp_path, "auroc-1")
    assert row["agd"].startswith(f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}")
    assert "seed 0, fpr=0.01" in (tmp_path / "report.html").read_text()


def test_a_section_names_its_scale_and_only_the_sizes_that_were_changed(tmp_path):
    sizes = [("laptop", 600, 24), ("laptop", 900, 24), ("paper", 10000, 100)]
    settings = (dict(zip(("scale.name", "test", "epochs"), s, strict=True)) for s in sizes)
    grids = grids_of([job(tmp_path, "agd", "pgd", 1, setting=each) for each in settings])
    assert [grid.title.partition("seed 0, ")[2] for grid in grids] == [
        *("scale=laptop, test=600", "scale=laptop, test=900", "scale=paper")
    ]


def test_an_interval_is_rounded_outward():
    assert percent_interval(0.9962, 0.9991) == "[99, 100]"
    assert percent_interval(0.57, 0.58) == "[57, 58]"


@pytest.mark.usefixtures("no_figures")
def test_a_paired_test_sees_a_difference_that_the_intervals_hide(tmp_path, capsys):
    first, second = (
        job(tmp_path, name, "pgd", shift).metrics for name, shift in (("a", 1.1), ("b", 1))
    )
    job(tmp_path, "a", "cw", 1), job(tmp_path, "b", "cw", 1)
    assert first["auroc_low"] < second["auroc"] < first["auroc"]
    assert main(["report", str(tmp_path), "--compare", "a", "b"]) == 0
    differing, equal = (row["a"] for row in table(tmp_path, "comparison"))
    assert differing.lstrip("'").startswith(f"{100 * (first['auroc'] - second['auroc']):+.1f} [+")
    assert (differing[-7:], equal[-7:]) == ("p=0.002", "p=1.000")
    assert main(["report", str(tmp_path), "--compare", "a", "c"]) == 2
    assert "Valid values: a, b" in capsys.readouterr().err


@pytest.mark.usefixtures("no_figures")
def test_a_few_attacks_get_a_difference_but_no_p_value(tmp_path):
    for name, shift in (("a", 50), ("b", -50)):
        job(tmp_path, name, "pgd", shift, fooled=2), job(tmp_path, name, "cw", shift, fooled=0)
    write_report(tmp_path, compare=["a", "b"])
    shown = [row["a"].lstrip("'") for row in table(tmp_path, "comparison")]
    assert shown == ["+100.0 (too few to test)", "n/a"]


@pytest.mark.usefixtures("no_figures")
def test_exaid_is_paired_only_with_a_control_that_saw_the_same_examples(tmp_path):
    for name in ("exaid_unknown", "exaid_familiar", "second_opinion"):
        job(tmp_path, name, "pgd", 1)
    write_report(tmp_path)
    assert list(table(tmp_path, "explanation")[0]) == ["Attack", "exaid_unknown"]


def test_the_page_stands_alone_and_keeps_text_as_text(tmp_path):
    hostile = r"=<script>$x^$|\input{a}"
    for detector in ("agd", hostile):
        for noise in (0.01, 0.1):
            job(tmp_path, detector, "pgd", 1, noise=noise)
    report = write_report(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert set(re.findall(r'(?:src|href)="(#|\w+)', page)) == {"#", "data"}
    assert ",'=<script>" in (tmp_path / "results.csv").read_text()
    assert ",'=<script>" in (tmp_path / "tables/auroc.csv").read_text()
    assert r"\<script\>\$x^\$\|" in (tmp_path / "tables/auroc.md").read_text()
    assert r"\input" not in (tmp_path / "tables/auroc.tex").read_text()
    assert set(report.figures) == {"noise", "heat_map", "cost", "roc", "distributions"}
    for path in report.figures.values():
        assert Image.open(path).width > 300
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_an_ablation_draws_its_longest_setting_across(tmp_path):
    results = [
        job(
            tmp_path,
            "agd",
            "pgd",
            rank + mu,
            variant={"detector.only.rank": rank, "detector.only.mu": mu},
        )
        for rank in (1, 2)
        for mu in (0, 0.5, 1)
    ]
    (panel,) = figures.ablation_figure(*grids_of(results)).axes
    assert (panel.get_xlabel(), panel.lines[1].get_label()) == ("mu", "rank=2")
    assert list(panel.lines[1].get_ydata()) == [r.metrics["auroc"] for r in results[3:]]


def test_a_detector_keeps_its_look_whatever_else_is_drawn(tmp_path):
    results = [job(tmp_path, name, "pgd", 1) for name in ("mine:Own", *LOOKS)]
    whole, part = (styles_of(*grids_of(some)) for some in (results, results[::-3]))
    assert part.items() <= whole.items()
    assert len({(style["color"], style["marker"]) for style in whole.values()}) == len(whole)
