import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from exaid_agd.attacks import FGSM, PGD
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


def test_a_damaged_entry_is_rebuilt(tmp_path):
    store = Store(tmp_path)
    store("stage", {}, arrays)
    os.truncate(store.path("stage", {}), 70)
    assert store("stage", {}, arrays)["values"].tolist() == [0, 1, 2, 3, 4]
    assert len(store.computed) == 2


def test_a_failure_stores_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path)("stage", {}, lambda: 1 / 0)
    assert {path.suffix for path in (tmp_path / "stage").iterdir()} <= {".lock"}


def test_keys_tell_kinds_and_settings_apart():
    attacks = [FGSM(), FGSM(stop="first"), FGSM(epsilon=0.1), PGD(), PGD(steps=21), FGSM()]
    assert len(set(map(key_of, attacks))) == 5
