"""The wheel, used from a folder with spaces and accents, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

from safetensors.torch import save_file

from tests.folders import write_folder

QUICKSTART = ("+experiment=quickstart", "attack=pgd", "noise=eps_0.1", "detector=fused")
MODEL = "from exaid_agd.models.architectures import small\n\nbuild = lambda: small(10, 1)\n"


def test_the_wheel_runs_the_quickstart_and_the_guard(digits_network, digits, tmp_path):
    (home := tmp_path / "mes données").mkdir()
    site = home / "site"

    def run(*command, codes=(0,)):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode in codes, done.stderr
        return done.stdout

    pip = (
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    )
    run(*pip, "--target", site, Path(__file__).parents[1])
    assert str(site) in run(sys.executable, "-c", "import exaid_agd; print(exaid_agd.__file__)")
    assert (site / "exaid_agd/py.typed").exists()

    output = run(sys.executable, "-m", "exaid_agd", *QUICKSTART)
    assert "| fused " in output
    assert Path(output.rpartition("Report: ")[2].strip()).is_relative_to(home)

    (home / "mine.py").write_text(MODEL)
    save_file(digits_network.state_dict(), home / "weights.safetensors")
    write_folder(home / "images", digits[:120])
    command, model = site / "bin/exaid-agd", ("--model", "mine:build")
    settings = ("--weights", "weights.safetensors", "--mean", "0.3", "--std", "0.4", "--seed", "0")
    files = ("--images", "images", "--out", "guard")
    run(command, "fit", *model, *settings, *files, "--detector", "median")
    assert (
        len(run(command, "scan", "guard", "images", *model, "--json", codes=(0, 1)).splitlines())
        == 120
    )
