"""What goes to W&B, read back from offline runs."""

import json

import pytest
import wandb

from exaid_agd import Classifier, Guard
from exaid_agd.cli.main import main
from exaid_agd.experiment.dashboard import build_dashboard
from exaid_agd.experiment.results import Result
from exaid_agd.experiment.tracking import log_job, log_sweep
from exaid_agd.models.architectures import small
from exaid_agd.models.weights import load_weights
from tests.sweeps import sweep

PLUGIN = ("detector=plugin", "detector.name=tests.plugins:Roughness")


@pytest.fixture(scope="module")
def two_jobs(tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    return sweep(
        runs, "-m", *PLUGIN, "detector.power=-1,2", "noise=0.3", wandb="auto", figures=True
    )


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


def logged(folder):
    items = (item for step in wandb_records(folder)["history"] for item in step.item)
    return {(item.nested_key or [item.key])[0]: item.value_json for item in items}


def test_a_failing_job_costs_no_other(two_jobs):
    assert two_jobs.done.returncode == 1
    outcomes = [(row["status"], row["error"]) for row in two_jobs.rows]
    assert outcomes == [("failed", "a negative power"), ("ok", "")]
    failed, finished = (wandb_records(two_jobs.folder / job) for job in "01")
    assert [records["exit"][0].exit_code for records in (failed, finished)] == [1, 0]
    assert failed["run"][0].run_group == finished["run"][0].run_group == two_jobs.folder.name


def test_a_job_logs_flat_keys_metrics_and_curves_but_no_guard(two_jobs):
    records, values = wandb_records(two_jobs.folder / "1"), logged(two_jobs.folder / "1")
    config = {item.key: json.loads(item.value_json) for item in records["run"][0].config.update}
    assert (config["attack"], config["noise"], config["variant"].split()[1]) == (
        "pgd",
        0.3,
        "detector.power=2",
    )
    assert json.loads(values["auroc"]) == float(two_jobs.rows[1]["auroc"])
    assert {"classifier/loss", "roc_table"} <= set(values)
    assert all(artifact.type != "guard" for artifact in records.get("artifact", []))


def test_the_sweep_has_a_summary_run(two_jobs):
    assert {"tables/auroc", "figures/roc", "gallery"} <= set(logged(two_jobs.folder))


@pytest.mark.parametrize("asked", [False, True])
def test_the_users_own_images_are_uploaded_only_on_request(asked, two_jobs, tmp_path):
    result = Result.read(two_jobs.folder / "1")
    result.setting["dataset.path"] = "mine"
    settings = result.config["wandb"] | {"upload_images": asked}
    log_sweep(settings, tmp_path, {"auroc": [["a"], ["1"]]}, {}, {"caption": result})
    assert ("gallery" in logged(tmp_path)) == asked
    assert any(tmp_path.rglob("*.png")) == asked


def test_a_guard_is_uploaded_on_request_and_is_the_one_that_was_measured(
    tmp_path, digits, monkeypatch
):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path))
    rows = ("dataset=digits", "dataset.rows.train=[0,300]", "dataset.rows.test=[300,340]")
    done = sweep(tmp_path, *rows, "detector=lid", "wandb.upload_guard=true", wandb="offline")
    job = done.folder / "0"
    assert "guard" in [artifact.type for artifact in wandb_records(job)["artifact"]]
    load_weights(network := small(10, 1), job / "classifier.safetensors")
    verdict = Guard.load(job / "fitted.guard", Classifier(network, 0.3, 0.4))(digits.pixels[:40])
    assert verdict.score.tolist() == pytest.approx(Result.read(job).scores.score[:40], abs=1e-3)


def test_a_wandb_failure_loses_nothing(two_jobs, monkeypatch, caplog):
    def refuse(**settings):
        raise wandb.errors.CommError("no route")

    monkeypatch.setattr(wandb, "init", refuse)
    log_job(Result.read(two_jobs.folder / "1"), {})
    assert "no route" in caplog.text


def test_the_dashboard_shows_what_is_logged(two_jobs, monkeypatch, capsys):
    dashboard = build_dashboard("team", "project")
    panels = [panel for section in dashboard.sections for panel in section.panels]
    metrics = {str(getattr(m, "name", m)) for p in panels for m in getattr(p, "metrics", [])}
    assert {"auroc", "tpr"} <= metrics <= set(logged(two_jobs.folder / "1"))
    assert "Worst AUROC" in dashboard._to_model().model_dump_json()

    def save(workspace):
        return type("Saved", (), {"url": f"{workspace.entity}/{workspace.project}"})

    monkeypatch.setattr(type(dashboard), "save", save)
    assert main(["dashboard", "--entity", "team"]) == 0
    assert capsys.readouterr().out == "team/exaid_agd\n"
