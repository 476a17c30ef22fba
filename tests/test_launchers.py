"""Concurrent jobs compute each shared stage once, and give the serial sweep's results."""

import sys
import tempfile

import pytest

from tests.sweeps import sweep

GRID = ("-m", "detector=median,margin", "noise=0.2")
RAY = "+hydra.launcher.ray.init"
WITH_RAY = pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for 3.15.")


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("serial"), *GRID)


@pytest.fixture
def launchers():
    with tempfile.TemporaryDirectory() as short:  # Ray's socket paths must be short.
        yield {
            "joblib": ["hydra.launcher.n_jobs=2"],
            "submitit_local": [],
            "ray": [
                "hydra.launcher.ray.init.address=local",
                f"{RAY}._node_ip_address=127.0.0.1",
                f"{RAY}.include_dashboard=false",
                f"{RAY}.num_cpus=2",
                f"{RAY}.object_store_memory={10**8}",
                f"{RAY}._temp_dir={short}",
            ],
        }


@pytest.mark.parametrize("name", ["joblib", "submitit_local", pytest.param("ray", marks=WITH_RAY)])
def test_a_launcher_gives_the_serial_results(name, launchers, serial, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps Ray on loopback.
    # Without this file Ray asks cloud metadata addresses where it runs, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))
    launcher = (f"hydra/launcher={name}", *launchers[name])
    # A forked sweep starts sooner, but would not see the environment that Ray needs.
    result = sweep(tmp_path, *GRID, *launcher, as_command=name == "ray")
    assert result.done.returncode == 0, result.done.stderr
    assert result.scores == serial.scores
    assert sorted(result.computed) == sorted(serial.computed)
