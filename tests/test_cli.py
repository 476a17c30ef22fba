import copy
import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from exaid_agd import Classifier, Guard
from exaid_agd.attacks import PGD
from exaid_agd.classifier.hardware import best_device
from exaid_agd.cli.main import main
from exaid_agd.guard.steps import attack_correct
from tests.folders import write_folder

MODEL = ["--model", "tests.plugins:digits_model"]
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "=9"]


def run(*arguments):
    return main([str(argument) for argument in arguments])


def fit_arguments(home, out):
    return [
        *("fit", *MODEL, "--weights", home / "w.safetensors", "--mean", 0.3, "--std", 0.4),
        *("--images", home / "images", "--classes", home / "classes.txt", "--out", out),
        *("--seed", 0, "--precision", "float32"),
    ]


@pytest.fixture(scope="module")
def home(tmp_path_factory, digits, digits_network):
    home = tmp_path_factory.mktemp("mes données")
    save_file(digits_network.state_dict(), home / "w.safetensors")
    write_folder(home / "images", digits[:400], names=NAMES)
    (home / "classes.txt").write_text("\n".join(NAMES))
    assert run(*fit_arguments(home, home / "guard")) == 0
    return home


@pytest.fixture
def scan(home, capsys):
    def scan(*arguments, guard=home / "guard"):
        capsys.readouterr()
        code = run("scan", guard, *arguments, *MODEL, "--precision", "float32")
        printed = capsys.readouterr().out
        if "--json" in arguments:
            return code, [json.loads(line) for line in printed.splitlines()]
        return code, printed

    return scan


@pytest.fixture(scope="module")
def sorted_out(home, classifier, digits):
    """Folders of images that the guard passes, and that it flags."""
    guard = Guard.load(home / "guard", classifier)
    clean = digits[600:620]
    attacked = attack_correct(classifier, PGD(epsilon=0.2, stop="first"), clean, 0)[1].successful
    write_folder(home / "clean", clean[~guard(clean.pixels).flagged], flat=True)
    write_folder(home / "attacked", attacked[guard(attacked.pixels).flagged], flat=True)
    return home / "clean", home / "attacked"


def test_scan_gives_the_python_guards_verdicts(scan, home, digits_network, digits, tmp_path):
    images = digits[600:750]
    network = copy.deepcopy(digits_network).to(best_device())  # Where the command puts it.
    classifier = Classifier(network, 0.3, 0.4, precision="float32")
    _, rows = scan(write_folder(tmp_path, images, flat=True), "--json")
    expected = Guard.load(home / "guard", classifier)(images.pixels)
    assert [row["path"] for row in rows] == sorted(map(str, tmp_path.iterdir()))
    assert [row["evidence"] for row in rows] == expected.evidence
    for name in ("label", "score", "p_value", "flagged"):
        column = getattr(expected, name).cpu()
        torch.testing.assert_close(
            torch.tensor([row[name] for row in rows], dtype=column.dtype), column
        )
    assert [row["class_name"] for row in rows] == [NAMES[label] for label in expected.label]


def test_exit_codes(scan, sorted_out, tmp_path):
    clean, attacked = sorted_out
    assert scan(clean)[0] == 0
    assert scan(clean, attacked)[0] == 1
    assert scan(attacked, tmp_path / "absent.png")[0] == 2
    assert scan(clean, tmp_path)[0] == 2
    assert scan(clean, guard=tmp_path / "absent")[0] == 2


def test_a_bad_file_gets_its_own_row_and_stops_nothing(scan, sorted_out, tmp_path):
    good = min(sorted_out[0].iterdir())
    for name in ("a É.PNG", "e no extension", os.fsdecode(b"f\xff.png")):
        shutil.copy(good, tmp_path / name)
    (tmp_path / "b.png").write_bytes(good.read_bytes()[:60])
    Image.new("1", (9000, 9000)).save(tmp_path / "c.png")
    Image.new("F", (8, 8), float("nan")).save(tmp_path / "d.tif")
    os.mkfifo(tmp_path / "g.png")
    for stray in (".DS_Store", "README.md"):
        (tmp_path / stray).write_text("stray")
    code, rows = scan(tmp_path, "--json")
    assert code == 2
    assert [bool(row["error"]) for row in rows] == [False, True, True, True, False, False, True]
    assert all(row["flagged"] == bool(row["error"]) for row in rows)
    assert len({row["score"] for row in rows if not row["error"]}) == 1
    for form in ([], ["--csv"]):
        assert len(scan(tmp_path, *form)[1].splitlines()) == 1 + len(rows)


def test_file_names_stay_text(scan, sorted_out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=cmd(),'x'.png", "two\nlines\x1b[31m.png"]
    for name in names:
        shutil.copy(min(sorted_out[0].iterdir()), name)
    rows = list(csv.DictReader(io.StringIO(scan(*names, "--csv")[1])))
    assert [row["path"] for row in rows] == [f"'{names[0]}", names[1]]
    assert r"two\nlines\x1b[31m.png" in scan(*names)[1]


def test_each_flagged_image_gets_a_picture(scan, sorted_out, tmp_path):
    scan(*sorted_out, "--pictures", tmp_path)
    pictures, sources = sorted(tmp_path.iterdir()), sorted(sorted_out[1].iterdir())
    assert len(pictures) == len(sources) > 0
    panel = Image.open(pictures[0]).crop((8, 22, 264, 278)).resize((8, 8), Image.Resampling.NEAREST)
    assert panel.convert("L").tobytes() == Image.open(sources[0]).tobytes()


def test_the_file_never_causes_an_import(home, sorted_out, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "tests.plugins", raising=False)
    assert run("scan", home / "guard", sorted_out[0]) == 2
    assert "name it again with --model" in capsys.readouterr().err
    assert "tests.plugins" not in sys.modules


def test_a_guard_from_python_needs_only_its_model_named(guard, home, scan, sorted_out, tmp_path):
    guard.save(tmp_path / "guard")
    weights = ["--weights", home / "w.safetensors"]
    rows = scan(sorted_out[0], *weights, "--json", guard=tmp_path / "guard")[1]
    expected = guard(guard.read(sorted(sorted_out[0].iterdir()))).score
    torch.testing.assert_close(torch.tensor([row["score"] for row in rows]), expected)
    assert scan(sorted_out[0], guard=tmp_path / "guard")[0] == 2  # Random weights are refused.


def test_calibrate(home, classifier, digits, tmp_path, capsys):
    shutil.copy(home / "guard", path := tmp_path / "guard")
    before = path.read_bytes()
    assert run("calibrate", path, "--fpr", 0.01) == 2
    assert "at least 99" in capsys.readouterr().err
    assert path.read_bytes() == before
    images = write_folder(tmp_path / "more", digits[:700], names=NAMES)
    assert run("calibrate", path, "--images", images, "--fpr", 0.01, *MODEL) == 0
    assert run("calibrate", path, "--fpr", 0.02, "--out", tmp_path / "looser") == 0
    cards = [Guard.load(tmp_path / name, classifier).card for name in ("guard", "looser")]
    assert [card.fpr for card in cards] == [0.01, 0.02]
    assert cards[0].data.recalibrated == 300 + cards[0].data.portions["calibration"]
    capsys.readouterr()
    assert run("card", path) == 0
    assert capsys.readouterr().out == f"{cards[0]}\n"


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--fpr", 5], "fraction"),
        (["--fpr", 0.001], "at least 1039"),
        (["--detector", "best"], "Valid values"),
        (["--mean", 77], "divide mean and std by 255"),
        (["--images", "absent"], "not a folder"),
        (["--classes", "absent"], "No such file"),
        (["--out", "w.safetensors"], "not a guard file"),
    ],
)
def test_fit_names_mistakes(more, cause, home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(home)
    assert run(*fit_arguments(home, tmp_path / "guard"), *more) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "guard").exists()


def imported_by(*arguments):
    command = [Path(sys.executable).with_name("exaid-agd"), *arguments]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}, done.stdout


def test_help_and_scan_import_only_what_they_need(home, sorted_out):
    modules, printed = imported_by("fit", "--help")
    assert "argparse" in modules
    assert "torch" not in modules
    assert "never trained on" in " ".join(printed.split())
    modules, _ = imported_by(
        "scan", home / "guard", sorted_out[0], *MODEL, "--precision", "float32"
    )
    assert "torch" in modules
    assert not modules & {"pytorch_lightning", "hydra", "wandb", "sklearn", "matplotlib"}
