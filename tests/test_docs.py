"""The code samples and commands in the README and docs/, run on the digits."""

import logging
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from exaid_agd import Classifier
from exaid_agd.cli import experiments, sweeper
from exaid_agd.cli.main import main
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors.fused import combiner
from exaid_agd.report import figures
from tests.folders import write_folder
from tests.plugins import digits_in_colour

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Other pages' sweeps are only composed and checked: test_experiments.py runs their experiments.
RUN_WHOLE = ("plugins.md",)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def project(tmp_path, monkeypatch, digits):
    """What the docs assume that the reader has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])  # Hydra adds its own.
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    monkeypatch.setattr(figures, "KINDS", ())
    monkeypatch.setattr(combiner, "STEPS", 30)
    images = ImageSet(digits.pixels[:150].expand(-1, 3, -1, -1), digits.labels[:150])
    write_folder(tmp_path / "validation", digits[400:900])
    write_folder(tmp_path / "more", digits[150:300])
    write_folder(tmp_path / "uploads", digits[300:305], flat=True)
    for name in ("a.jpg", "b.png"):
        Image.new("RGB", (20, 20)).save(name)
    (tmp_path / "mypackage").mkdir()
    (tmp_path / "mypackage/models.py").write_text(
        "from tests.plugins import digits_in_colour as build"
    )
    module = digits_in_colour()
    torch.save(module.state_dict(), "best.ckpt")
    batch = {
        "batch": images.images[:4],
        "classes": images.labels[:4],
        "background": images.images[4:8],
    }
    classifier = Classifier(module, 0.47, 0.25)
    return {
        "module": module,
        "classifier": classifier,
        "images": images.pixels,
        "labels": images.labels,
        **batch,
    }


def run_command(words, whole, monkeypatch):
    if words[0] == "exaid-agd":
        # The timm model would be a download, and is tested elsewhere.
        own = ["mypackage.models:build", "--mean", "0.47", "--std", "0.25"]
        words = [part for w in words for part in (own if w == "resnet18.a1_in1k" else [w])]
        named = ["--model", own[0]] * (words[1] == "scan" and "--model" not in words)
        assert main([*words[1:], *named]) in (0, 1)
    elif words[:3] == ["python", "-m", "exaid_agd"]:
        kept = [word for word in words[3:] if "$" not in word and not word.startswith("scale=")]
        kept += ["attack=pgd"] * (whole and "+experiment=leaderboard" in kept)  # One of its many.
        monkeypatch.setattr(sys, "argv", ["exaid_agd", *kept, "scale=smoke", "wandb.mode=disabled"])
        with monkeypatch.context() as patches:
            if not whole:
                patches.setattr(sweeper.GridSweeper, "sweep", sweeper.GridSweeper._jobs)
            experiments.main()
    else:
        assert words[0] in ("make", "pip", "export")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_a_pages_samples_run(page, project, monkeypatch):
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, project)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(shlex.split(line, comments=True), page.name in RUN_WHOLE, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
