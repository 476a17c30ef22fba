"""Sweeps that are killed, reordered or out of space."""

import os
import time
from dataclasses import dataclass

import pytest
import torch

from exaid_agd.attacks import PGD, Boundary, run_attack
from exaid_agd.cli import time_left
from exaid_agd.data.cache import no_cache
from exaid_agd.experiment.store import Store
from tests.sweeps import start, sweep

TRUNK = "scale.trunk_steps=16"  # Several epochs, so that one can be the last before a kill.
GRID = ("-m", "detector=fused,agd", "attack=pgd,square", "noise=0.2", TRUNK)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("unbroken"), *GRID)


def test_a_killed_sweep_resumes_with_the_same_results(unbroken, tmp_path):
    def finished():
        return {f"{p.parent.name}/{p.stem}" for p in tmp_path.glob("cache/*/*.safetensors")}

    for pattern, count in (
        ("classifier/*.ckpt", 1),
        ("attack/*.safetensors", 4),
        ("trunk/*.ckpt", 1),
        ("detector/*s", 1),
    ):
        process, _ = start(tmp_path, *GRID)
        while len(list(tmp_path.glob(f"cache/{pattern}"))) < count and process.is_alive():
            time.sleep(0.002)
        process.kill()
        process.join()
        assert process.exitcode == -9
    done_before, resumed = finished(), sweep(tmp_path, *GRID)
    assert resumed.scores == unbroken.scores
    assert set(resumed.computed) == set(unbroken.computed) - done_before


def test_the_order_of_jobs_changes_nothing_and_the_console_stays_quiet(unbroken, tmp_path):
    other = sweep(tmp_path, "-m", "detector=agd,fused", "attack=square,pgd", "noise=0.2", TRUNK)
    assert other.scores[::-1] == unbroken.scores
    assert other.done.stderr == ""
    assert all("Lightning" not in line and "GPU" not in line for line in other.done.stdout.split())


def test_a_long_attack_resumes_part_way(classifier, digits, tmp_path, monkeypatch):
    monkeypatch.setattr(classifier.engine(digits.pixels.shape), "rows", 10)
    batches = []

    @dataclass(frozen=True, kw_only=True)
    class Interrupted(PGD):
        def perturb(self, classifier, images, classes):
            batches.append(len(images))
            if len(batches) == 3:
                raise KeyboardInterrupt
            return super().perturb(classifier, images, classes)

    with pytest.raises(KeyboardInterrupt):
        run_attack(classifier, Interrupted(), digits[:35], cache=Store(tmp_path))
    resumed = run_attack(classifier, Interrupted(), digits[:35], cache=Store(tmp_path))
    assert batches == [10, 10, 10, 10, 5]
    assert torch.equal(
        resumed.images.pixels, run_attack(classifier, PGD(), digits[:35]).images.pixels
    )


def test_a_slow_attack_searches_once_for_rounded_and_unrounded(classifier, digits, tmp_path):
    store = Store(tmp_path)
    for attack in (Boundary(steps=5), Boundary(steps=5, rounded=False)):
        cached, fresh = (
            run_attack(classifier, attack, digits[:6], 0, c) for c in (store, no_cache)
        )
        assert torch.equal(cached.images.pixels, fresh.images.pixels)
    assert [stage.partition("/")[0] for stage in store.computed] == ["proposal", "attack", "attack"]


def test_a_long_sweep_says_how_much_time_is_left(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(time_left, "SECONDS_BETWEEN_LINES", 0.01)
    for job in range(3):
        (tmp_path / str(job)).mkdir()
        (result := tmp_path / f"{job}/result.json").touch()
        os.utime(result, (0, time.time() + (60 if job else -60)))  # One is an earlier sweep's.
    with caplog.at_level("INFO"), time_left.saying_time_left(tmp_path, 5):
        while not caplog.messages:
            time.sleep(0.01)
    assert caplog.messages[0].startswith("2 of 5 jobs are done.")
    assert time_left.time_left([3600], 5, 3600) == "1 of 5 jobs is done."  # It trained.
    assert "about 3 min" in time_left.time_left([3660, 3600], 5, 3660)


def test_a_full_disk_is_a_clear_error_and_leaves_nothing_half_written(tmp_path):
    # Under a limit on file size, writes fail part-way, as they do without space.
    failed = sweep(tmp_path, "detector=margin", file_limit=50_000)
    output = failed.done.stdout + failed.done.stderr
    assert failed.done.returncode == 1
    assert "Cannot write to the cache" in output
    assert "File too large" in output
    assert "Traceback" not in output
    assert {path.suffix for path in tmp_path.glob("cache/*/*")} == {".lock"}
