import csv
import json
import shutil
from dataclasses import fields

import pytest
import yaml
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score

from exaid_agd.attacks import ATTACKS
from exaid_agd.cli.experiments import CONF
from exaid_agd.cli.main import main
from exaid_agd.detectors import DETECTORS
from exaid_agd.experiment.results import Result
from exaid_agd.report.tables import paired_table
from tests.folders import write_folder
from tests.sweeps import IDENTITY, sweep

EXPERIMENTS = sorted(path.stem for path in (CONF / "experiment").glob("*.yaml"))
COLUMNS = {
    *(*IDENTITY, "seed", "status", "auroc", "auroc_low", "auroc_high", "auroc_all_clean", "tpr"),
    *("fpr", "attack_success", "n_clean", "n_adversarial", "ms_per_image"),
}
PLUGIN = ("detector=plugin", "detector.name=tests.plugins:Roughness")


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
        assert any(f"experiment={name}" in row["variant"] for row in rows)
    assert {row["detector"] for row in rows} == set(DETECTORS)
    assert {row["attack"] for row in rows} == set(ATTACKS)
    assert str(everything.folder / "report.html") in everything.done.stdout
    page = (everything.folder / "report.html").read_text()
    for part in ("AUROC against noise level", "What the explanation adds", "second_opinion"):
        assert part in page


def test_results_follow_from_the_stored_scores(everything):
    for row, text in zip(everything.rows, everything.scores, strict=True):
        kept = [
            (each["kind"] == "adversarial", float(each["score"]))
            for each in csv.DictReader(text.splitlines())
            if each["kind"] == "adversarial"
            or (each["kind"] == "clean" and each["label"] == each["predicted"])
        ]
        if row["status"] == "ok":
            assert float(row["auroc"]) == pytest.approx(roc_auc_score(*zip(*kept, strict=True)))
        else:
            assert (row["status"], row["auroc"]) == ("no successful attack", "")


def test_a_repeated_sweep_recomputes_nothing(everything, runs):
    again = sweep(runs, "+experiment=quickstart")
    assert len(everything.computed) == len(set(everything.computed)) > 0
    assert again.computed == []
    assert set(again.scores) <= set(everything.scores)


def test_new_jobs_compute_only_what_is_new(everything, runs):
    def stages(*overrides):
        return {stage.partition("/")[0] for stage in sweep(runs, *overrides).computed}

    job = ("+experiment=quickstart", "attack=pgd", "noise=0.21", "fit_attack=mixture")
    assert stages(*job) == {"attack", "outputs", "features", "result"}
    assert stages(*job, "detector=agd", "detector.trees=5") == {"detector", "result"}


def test_the_command_line_narrows_a_grid(everything, runs):
    rows = sweep(runs, "+experiment=cifar10", "attack=cw", "detector=margin").rows
    assert [(row["attack"], row["rounded"], row["status"]) for row in rows] == [
        ("cw", "True", "ok")
    ]


def test_a_setting_applies_to_the_jobs_that_have_it(everything, runs):
    rows = sweep(runs, "-m", "detector=agd,margin", "detector.trees=2,3").rows
    assert [(row["detector"], "trees" in row["variant"]) for row in rows] == [
        ("agd", True),
        ("agd", True),
        ("margin", False),
    ]


def test_exaid_is_paired_only_with_a_control_that_saw_the_same_examples(everything):
    results = [Result.read(everything.folder / row["folder"]) for row in everything.rows]
    assert paired_table(results).header == ["Attack", "exaid_unknown"]


def test_a_failing_job_costs_no_other(runs):
    result = sweep(runs, "-m", *PLUGIN, "detector.power=-1,2", "noise=0.3", wandb="auto")
    assert result.done.returncode == 1
    outcomes = [(row["status"], row["error"]) for row in result.rows]
    assert outcomes == [("failed", "a negative power"), ("ok", "")]
    failed, finished = (wandb_records(result.folder / job) for job in "01")
    assert [records["exit"][0].exit_code for records in (failed, finished)] == [1, 0]
    assert failed["run"][0].run_group == finished["run"][0].run_group == result.folder.name
    logged = {
        ".".join(i.nested_key) or i.key: i.value_json for h in finished["history"] for i in h.item
    }
    assert json.loads(logged["auroc"]) == float(result.rows[1]["auroc"])
    assert "classifier/loss" in logged
    assert any(key.startswith("roc") for key in logged)


def wandb_records(folder):
    """An offline run's log, by kind of record. It is in LevelDB's format: blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, place, payload, records = path.read_bytes(), 7, b"", {}
    while place < len(data):
        if (left := -place % 2**15) < 7:
            place += left
        length, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        payload, place = payload + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):  # A whole record, or the last part of one.
            record, payload = Record.FromString(payload), b""
            name = record.WhichOneof("record_type")
            records.setdefault(name, []).append(getattr(record, name))
    return records


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("detector=agdd", "exaid_familiar"),
        ("attack.stop=budget,never", "Valid values: budget, first"),
        ("detector.preset=best", "Valid values: default, paper"),
        ("noise=8", "8/255"),
        ("detector.tres=3", "Valid values: top_k"),
    ],
)
def test_a_bad_value_fails_before_any_work(override, message, tmp_path):
    result = sweep(tmp_path, "-m", override)
    assert result.done.returncode != 0
    assert message in result.done.stderr
    assert not (tmp_path / "cache").exists()


def test_supplied_weights_are_kept_off_their_training_rows(digits_network, digits, tmp_path):
    save_file(digits_network.state_dict(), tmp_path / "w.safetensors")
    job = (
        *("dataset=digits", f"dataset.path={write_folder(tmp_path / 'images', digits[:300])}"),
        *("model=small", f"model.weights={tmp_path / 'w.safetensors'}", "detector=margin"),
    )
    assert "dataset.rows.train" in sweep(tmp_path, *job).rows[0]["error"]
    (scores,) = sweep(tmp_path, *job, "dataset.rows.train=[200,300]").scores
    assert max(int(row["source"]) for row in csv.DictReader(scores.splitlines())) < 200


def test_report_rebuilds_from_results_and_keeps_text_as_text(everything, tmp_path):
    shutil.copytree(everything.folder / "0", tmp_path / "sweep/0")
    path = tmp_path / "sweep/0/result.json"
    result = json.loads(path.read_text())
    result["identity"]["detector"] = "=<script>$x^$"
    path.write_text(json.dumps(result))
    assert main(["report", str(tmp_path)]) == 0
    assert "<script>" not in (tmp_path / "report.html").read_text()
    assert ",'=<script>" in (tmp_path / "results.csv").read_text()


@pytest.mark.parametrize(("group", "kinds"), [("attack", ATTACKS), ("detector", DETECTORS)])
def test_each_config_file_names_real_settings(group, kinds):
    for name, kind in kinds.items():
        config = yaml.safe_load((CONF / group / f"{name}.yaml").read_text())
        assert config["name"] == name
        assert set(config) - {"name", "preset", "defaults"} <= {f.name for f in fields(kind)}
