"""A researcher's own code, images and configuration files, outside the repository."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from tests.sweeps import sweep

FILES = {
    "helper.py": "POWER = 1\n",
    "my_detector.py": """
from dataclasses import dataclass
from helper import POWER
from exaid_agd.detectors import Detector

@dataclass(kw_only=True, eq=False)
class Rough(Detector):
    def learn(self, classifier, data):
        return {}

    def score(self, images):
        return self.classifier.prepare(images).diff().abs().pow(POWER).mean((1, 2, 3))
""",
    "my_attack.py": """
from dataclasses import dataclass
from exaid_agd.attacks import BudgetedAttack

@dataclass(frozen=True, kw_only=True)
class Mirror(BudgetedAttack):
    name = "mirror"

    def perturb(self, classifier, images, classes):
        return images.flip(3)
""",
    "my_setting.py": """
from torch.utils.data import TensorDataset
from exaid_agd.data.datasets import load_digits
from exaid_agd.models.architectures import small

def network():
    return small(10, 1)

def images():
    digits = load_digits()
    return TensorDataset(digits.images, digits.labels)
""",
    "conf/detector/rough.yaml": "name: my_detector:Rough",
    "conf/attack/mirror.yaml": "name: my_attack:Mirror",
    "conf/model/mine.yaml": "{name: 'my_setting:network', weights: weights.safetensors}",
    "conf/dataset/mine.yaml": "{name: 'my_setting:images', size: 8, channels: 1, mean: 0.3, "
    "std: 0.4, rows: {train: [0, 300]}}",
}
SETTING = ("-m", "--config-dir=conf", "dataset=mine", "model=mine", "noise=0.5")
GRID = (*SETTING, "detector=rough,margin", "attack=mirror,fgsm")


@pytest.fixture(scope="module")
def project(tmp_path_factory, digits_network):
    folder = tmp_path_factory.mktemp("projet à part")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    save_file(digits_network.state_dict(), folder / "weights.safetensors")
    return folder


def run(project, *overrides):
    return sweep(project / "runs", *overrides, cwd=project)


@pytest.fixture(scope="module")
def first(project):
    return run(project, *GRID, "export=true")


def test_all_four_kinds_work_in_a_sweep_and_its_report(first):
    assert first.done.returncode == 0, first.done.stdout + first.done.stderr
    assert [row["status"] for row in first.rows] == ["ok"] * 4
    assert r"my\_detector:Rough" in (first.folder / "tables/auroc.tex").read_text()


def test_a_detector_without_a_surrogate_reads_not_evaluated(project, first):
    done = run(project, *SETTING, "detector=rough", "attack=adaptive_joint")
    assert (done.done.returncode, done.rows[0]["status"]) == (0, "not evaluated")


def test_exported_images_come_back_with_the_same_scores(project, first):
    folder = shutil.copytree(first.folder / "3/images", project / "made elsewhere")
    with (folder / "manifest.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert Image.open(folder / rows[0]["clean_file"]).size == (8, 8)
    # As a spreadsheet saves it: with a byte order mark, other line ends and another order.
    lines = ["source,file", *(f"{row['source']},{row['file']}" for row in reversed(rows))]
    (folder / "manifest.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    done = run(project, *SETTING, "detector=margin", "attack=imported", f"attack.path='{folder}'")
    assert done.scores == first.scores[3:]


def test_the_reported_size_of_an_attack_is_that_of_its_exported_images(first):
    folder = first.folder / "3/images"

    def distance(row):
        clean, attacked = (np.asarray(Image.open(folder / row[k])) for k in ("clean_file", "file"))
        return np.linalg.norm(clean / 255 - attacked / 255)

    with (folder / "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["success"] == "True"]
    expected = np.median(list(map(distance, rows)))
    assert float(first.rows[3]["median_l2"]) == pytest.approx(expected, rel=1e-5)
    assert (first.folder / "tables/strength.csv").read_text().endswith(f",{expected:.3g}\n")


def test_an_edit_invalidates_just_what_depends_on_it(project, first, digits_network):
    def recomputed():
        done = run(project, *GRID)
        results = (done.folder / row["folder"] / "result.json" for row in done.rows)
        return done, ['"result/' in path.read_text() for path in results]

    (project / "helper.py").write_text("POWER = 2\n")
    done, jobs = recomputed()
    assert jobs == [True, True, False, False]
    assert done.scores[0] != first.scores[0]
    assert not any(stage.startswith("attack") for stage in done.computed)

    (project / "my_attack.py").write_text(FILES["my_attack.py"].replace("flip(3)", "flip(2)"))
    assert recomputed()[1] == [True, False, True, False]

    state = {
        name: 0.9 * t if torch.is_floating_point(t) else t
        for name, t in digits_network.state_dict().items()
    }
    save_file(state, project / "weights.safetensors")
    done, jobs = recomputed()
    assert all(jobs)
    assert not any(stage.startswith("splits") for stage in done.computed)
