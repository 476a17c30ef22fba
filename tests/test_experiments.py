import csv
from dataclasses import fields

import hydra
import pytest
import torch
import yaml
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score

from exaid_agd.attacks import ATTACKS
from exaid_agd.cli.catalogue import CONF, GROUPS, choices
from exaid_agd.cli.grids import jobs_of
from exaid_agd.cli.main import main
from exaid_agd.cli.sweeper import plain_config
from exaid_agd.data.splits import split_rows
from exaid_agd.detectors import DETECTORS
from exaid_agd.experiment.parsing import parse_job
from tests.folders import write_folder
from tests.sweeps import IDENTITY, sweep

EXPERIMENTS = [name for name, _ in choices("experiment")]
COLUMNS = {
    *(*IDENTITY, "seed", "status", "auroc", "auroc_low", "auroc_high", "auroc_all_clean", "tpr"),
    *("fpr", "attack_success", "n_clean", "n_adversarial", "ms_per_image"),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("expériences 1")


@pytest.fixture(scope="module")
def everything(runs):
    return sweep(runs, "-m", f"+experiment={','.join(EXPERIMENTS)}")


def test_every_experiment_runs_its_own_grid(everything):
    assert everything.done.returncode == 0, everything.done.stderr
    rows = everything.rows
    assert set(rows[0]) >= COLUMNS
    assert len({tuple(row[key] for key in (*IDENTITY, "variant")) for row in rows}) == len(rows)
    for name in EXPERIMENTS:
        assert f"+experiment={name} " in everything.done.stdout
    assert {row["detector"] for row in rows} == set(DETECTORS)
    assert {row["attack"] for row in rows} == set(ATTACKS)
    assert str(everything.folder / "report.html") in everything.done.stdout
    tables = {path.stem.partition("-")[0] for path in everything.folder.glob("tables/*.tex")}
    assert tables >= {"leaderboard", "evasion", "explanation", "median_gap", "score_noise"}


def test_results_follow_from_the_stored_scores(everything):
    for row, text in zip(everything.rows, everything.scores, strict=True):
        scores = list(csv.DictReader(text.splitlines()))
        attacked = [each for each in scores if each["kind"] == "adversarial"]
        clean = [e for e in scores if e["kind"] == "clean" and e["label"] == e["predicted"]]
        if "paired_clean=true" in row["variant"]:
            clean = [each for each in clean if each["source"] in {a["source"] for a in attacked}]
        if row["status"] == "ok":
            truth = [False] * len(clean) + [True] * len(attacked)
            expected = roc_auc_score(truth, [float(each["score"]) for each in clean + attacked])
            assert float(row["auroc"]) == pytest.approx(expected)
            missed = sum(each["flagged"] == "False" for each in attacked)
            assert float(row["evasion"]) == pytest.approx(missed / int(row["n_attacked"]))
        else:
            assert row["status"] in ("no successful attack", "not evaluated")
            assert row["auroc"] == ""


def test_a_repeated_sweep_recomputes_nothing(everything, runs):
    again = sweep(runs, "+experiment=quickstart")
    assert len(everything.computed) == len(set(everything.computed)) > 0
    assert again.computed == []
    assert set(again.scores) <= set(everything.scores)


def test_new_jobs_compute_only_what_is_new(everything, runs):
    def stages(*overrides):
        return {stage.partition("/")[0] for stage in sweep(runs, *overrides).computed}

    job = ("+experiment=quickstart", "attack=pgd", "noise=0.21", "detector=agd")
    assert stages(*job) == {"attack", "outputs", "features", "result"}
    assert stages(*job, "detector.only.rank=1") == {"detector", "result"}


def test_a_setting_applies_to_the_jobs_that_have_it(everything, runs):
    grid = ("detector=agd,margin", "detector.trees=2,3", "attack=deepfool", "noise=0.1,0.2")
    assert [(row["detector"], row["variant"]) for row in sweep(runs, "-m", *grid).rows] == [
        ("agd", "detector.trees=2"),
        ("agd", "detector.trees=3"),
        ("margin", ""),
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["attack=cw"], ["cifar10 cw"]),
        (["attack=fgsm", "dataset=imagenet"], ["imagenet fgsm first"]),
        (["attack=square"], ["cifar10 square"]),
        (["dataset=imagenet_2k"], ["imagenet_2k fgsm first"]),
        (["dataset=svhn"], ["svhn fgsm", "svhn cw"]),
    ],
)
def test_the_command_line_picks_grids_or_replaces_their_values(given, expected):
    grids = [
        {"dataset": ["dataset=cifar10"], "attack": ["attack=fgsm", "attack=cw"]},
        {"dataset": ["dataset=imagenet"], "attack": ["attack=fgsm"], "attack.stop": ["_=first"]},
    ]
    jobs = jobs_of(grids, {each.partition("=")[0]: [each] for each in given}, smoke=False)
    assert [" ".join(each.partition("=")[2] for each in job) for job in jobs] == expected


def test_a_preset_skips_the_grids_that_are_for_another():
    paper, default = "detector.preset=paper", "detector.preset=default"
    grids = [
        {"dataset": ["cifar10"], "detector.preset": [paper, default]},
        {"dataset": ["svhn"], "detector.preset": [paper]},
    ]
    assert list(jobs_of(grids, {"detector.preset": [default]}, False)) == [["cifar10", default]]
    grids[0]["detector.preset"] = [paper]
    assert len(list(jobs_of(grids, {"detector.preset": [default]}, False))) == 2


@pytest.fixture
def parsed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CONF)  # Hydra looks for plug-ins, our sweeper too, only once.

    def parse(*overrides):
        with hydra.initialize_config_dir(str(CONF)):
            config = hydra.compose("config", [*overrides, f"dataset.path={tmp_path}"])
            return parse_job(plain_config(config))

    return parse


@pytest.mark.parametrize("scale", ["smoke", "laptop", "paper"])
@pytest.mark.parametrize("dataset", [name for name, _ in choices("dataset")])
def test_every_dataset_is_accepted_at_every_scale(dataset, scale, parsed):
    """The experiments above meet only the stand-ins."""
    model = "resnet50" if dataset.startswith("imagenet") else "small"
    job = parsed(f"dataset={dataset}", f"model={model}", f"scale={scale}")
    assert (job.model.name, job.model.recipe is None) == (model, model == "resnet50")


def test_a_typed_number_of_images_overrides_the_scales_on_imagenet(parsed):
    job = ("dataset=imagenet", "model=resnet50", "attack=cw", "scale.imagenet_costly=7")
    assert parsed(*job).threat.most_images == 7
    assert parsed(*job, "+attack.images=100").threat.most_images == 100


@pytest.mark.parametrize("training_rows", [0, 3000])
def test_imagenet_at_paper_scale_has_the_agd_papers_sizes(training_rows, parsed):
    data = parsed("dataset=imagenet", "model=resnet50", "scale=paper").data
    labels = torch.cat([torch.arange(training_rows) // 3, torch.arange(50_000) // 50])
    splits = split_rows(labels, training_rows or None, {"train": [0, training_rows]}, data.shares)
    sizes = [len(rows[: data.limits[name]]) for name, rows in splits.items()]
    assert sizes == [0, 10_000, 18_000, 2_000, 20_000]
    assert len(labels[splits["reference"]].unique()) == 1000


def test_list_names_everything(capsys):
    assert main(["list"]) == 0
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line]
    assert {line[0] for line in lines} >= {*DETECTORS, *ATTACKS, *EXPERIMENTS, "googlenet", "svhn"}
    assert sum(len(line) == 1 for line in lines) == len(GROUPS)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("detector=agdd", "exaid_familiar"),
        ("attack.stop=budget,never", "Valid values: budget, first"),
        ("detector.preset=best", "Valid values: default, paper"),
        ("noise=8", "8/255"),
        ("dataset=digits dataset.shares.fit=0", "dataset.shares.fit must"),
        ("detector.tres=3", "Valid values: top_k"),
        ("attack=adaptive_joint attack.longer=2", "needs attack.best_of=true"),
    ],
)
def test_a_bad_value_fails_before_any_work(override, message, tmp_path):
    result = sweep(tmp_path, "-m", *override.split())
    assert result.done.returncode != 0
    assert message in result.done.stderr
    assert not (tmp_path / "cache").exists()


def test_supplied_weights_are_kept_off_their_training_rows(digits_network, digits, tmp_path):
    save_file(digits_network.state_dict(), tmp_path / "w.safetensors")
    folder = write_folder(tmp_path / "images", digits[:300], names=[f"<é{n}>" for n in range(10)])
    job = (
        *("dataset=digits", f"dataset.path={folder}", "noise=0.3"),
        *("model=small", f"model.weights={tmp_path / 'w.safetensors'}", "detector=margin"),
    )
    assert "dataset.rows.train" in sweep(tmp_path, *job).rows[0]["error"]
    done = sweep(tmp_path, *job, "dataset.rows.train=[200,300]")
    rows = list(csv.DictReader(done.scores[0].splitlines()))
    assert max(int(row["source"]) for row in rows) < 200
    # The gallery names the worst miss by its folders, as text.
    worst = min((r for r in rows if r["kind"] == "adversarial"), key=lambda r: float(r["score"]))
    page = (done.folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;é{label}&gt; taken for &lt;é{predicted}&gt;".format(**worst) in page


@pytest.mark.parametrize(("group", "kinds"), [("attack", ATTACKS), ("detector", DETECTORS)])
def test_each_config_file_names_real_settings(group, kinds):
    for name, kind in kinds.items():
        config = yaml.safe_load((CONF / group / f"{name}.yaml").read_text())
        assert config["name"] == name
        assert set(config) - {
            "name",
            "preset",
            "model",
            "model_weights",
            "model_mean",
            "model_std",
        } <= {f.name for f in fields(kind)}
