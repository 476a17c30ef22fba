import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from exaid_agd.attacks import FGSM, PGD
from exaid_agd.cli.main import main
from exaid_agd.experiment.store import Store, key_of


def arrays():
    time.sleep(0.05)  # Leaves other threads time to start the same work.
    return {"values": torch.arange(5)}


def test_concurrent_callers_compute_once(tmp_path):
    store = Store(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: store("stage", {"n": 1}, arrays), range(4)))
    assert len(store.computed) == 1
    assert all(result["values"].tolist() == [0, 1, 2, 3, 4] for result in results)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:70],
        lambda data: b"",
        lambda data: data[:-1] + b"\1",
        lambda data: data[::-1],
    ],
)
def test_a_damaged_entry_is_rebuilt(damage, tmp_path):
    store = Store(tmp_path)
    store("stage", {}, arrays)
    (path := store.path("stage", {})).write_bytes(damage(path.read_bytes()))
    assert store("stage", {}, arrays)["values"].tolist() == [0, 1, 2, 3, 4]
    assert len(store.computed) == 2


def test_an_empty_result_is_kept_too(tmp_path):
    store = Store(tmp_path)
    assert store("stage", {}, dict) == store("stage", {}, dict) == {}
    assert len(store.computed) == 1


def test_a_failure_stores_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path)("stage", {}, lambda: 1 / 0)
    assert {path.suffix for path in (tmp_path / "stage").iterdir()} <= {".lock"}


def test_keys_tell_kinds_and_settings_apart():
    attacks = [FGSM(), FGSM(stop="first"), FGSM(epsilon=0.1), PGD(), PGD(steps=21), FGSM()]
    assert len(set(map(key_of, attacks))) == 5


def test_pruning_takes_idle_entries_and_leftovers_only(tmp_path, capsys):
    store = Store(tmp_path / "cache")
    keys = [("features", {"n": 1}), ("features", {"n": 2}), ("classifier", {})]
    for key in keys:
        store(*key, arrays)
    idle, used, trained = (store.path(*key) for key in keys)
    mine, leftover = idle.with_name("notes.safetensors"), idle.with_name(f".{'0' * 16}.part")
    for path in (idle, used, trained, mine, leftover):
        path.touch()
        os.utime(path, (0, 0))
    store(*keys[1], arrays)
    assert main(["cache", str(tmp_path)]) == 0
    assert "features" in capsys.readouterr().out
    assert idle.exists()
    assert main(["cache", str(tmp_path), "--prune"]) == 0
    assert [p.exists() for p in (idle, leftover, used, trained, mine)] == [0, 0, 1, 1, 1]
    assert main(["cache", str(tmp_path), "--prune", "--stage", "classifier"]) == 0
    assert not trained.exists()
