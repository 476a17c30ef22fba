import copy
import os
import stat
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from exaid_agd import Classifier, Guard, InputError
from exaid_agd.detectors import make_detector
from exaid_agd.guard import file
from tests.plugins import Roughness


@pytest.fixture
def saved(guard, tmp_path):
    guard.save(path := tmp_path / "é dir" / "model.guard")
    return path


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("agd", {"top_k": 2}),
        ("fused", {"besides": "neighbours", "trunk_steps": 4}),
        ("exaid_unknown", {"trunk_steps": 4}),
        ("margin", {}),
    ],
)
def test_a_saved_guard_is_the_same_guard(
    name, settings, classifier, digits_network, digits, tmp_path
):
    fitted = Guard.fit(
        classifier, digits.pixels[:200], None, make_detector(name, **settings), insist=True
    )
    fitted.save(tmp_path / "guard")
    same = Classifier(nn.Sequential(digits_network), [0.3], [0.4], precision="float32")
    loaded = Guard.load(str(tmp_path / "guard"), same)
    first, second = (vars(each(digits.pixels[600:700])).copy() for each in (loaded, fitted))
    assert first.pop("evidence") == second.pop("evidence")
    torch.testing.assert_close(first, second)
    assert loaded.card == fitted.card


def test_only_its_owner_can_read_it(guard, saved):
    saved.chmod(0o644)
    guard.save(saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert list(saved.parent.iterdir()) == [saved]


def test_a_failed_save_keeps_the_old_file(guard, saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        copy.copy(guard).calibrate(fpr=0.2).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_overwriting_the_file_does_not_reach_a_loaded_guard(guard, saved, classifier, digits):
    loaded = Guard.load(saved, classifier)
    saved.write_bytes(bytes(saved.stat().st_size))
    torch.testing.assert_close(loaded(digits.pixels[:9]).score, guard(digits.pixels[:9]).score)


def test_another_classifier_is_refused(saved, digits_network):
    tuned, reshaped = copy.deepcopy(digits_network), copy.deepcopy(digits_network)
    tuned[-1].bias.data[0] += 1e-4
    reshaped[0][2] = nn.Tanh()
    for other, cause in (
        (Classifier(tuned, 0.3, 0.4), "weights or its normalisation"),
        (Classifier(digits_network, 0.31, 0.4), "weights or its normalisation"),
        (Classifier(reshaped, 0.3, 0.4), "other logits"),
        (Classifier(digits_network, 0.3, 0.4, embedding="1"), "another embedding"),
        (Classifier(digits_network, 0.3, 0.4, stages=["0", "1"]), "stages are not those"),
    ):
        with pytest.raises(InputError, match=cause):
            Guard.load(saved, other)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"0.05", b"0.06", 1),
    ],
    ids=["empty", "cut in the header", "cut in the data", "a flipped bit", "an edited rate"],
)
def test_damage_is_named(damage, saved, classifier):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        Guard.load(saved, classifier)


def test_other_files_and_newer_versions_are_named(saved, classifier, tmp_path):
    with safe_open(saved, "pt") as opened:
        metadata = opened.metadata() | {file.FORMAT_KEY: str(file.FORMAT + 1)}
    save_file(load_file(saved), tmp_path / "newer", metadata)
    save_file(load_file(saved), tmp_path / "weights")
    for name, cause in (("newer", "Upgrade"), ("weights", "not a guard"), ("absent", "no guard")):
        with pytest.raises(InputError, match=cause):
            Guard.load(tmp_path / name, classifier)


def test_a_plugin_is_imported_only_when_named(classifier, digits, tmp_path, monkeypatch):
    fitted = Guard.fit(
        classifier, digits.pixels[:200], digits.labels[:200], Roughness(power=2), seed=0
    )
    fitted.save(path := tmp_path / "guard")
    monkeypatch.delitem(sys.modules, "tests.plugins")
    with pytest.raises(InputError, match="name it again"):
        Guard.load(path, classifier)
    assert "tests.plugins" not in sys.modules
    with pytest.raises(InputError, match="not 'margin'"):
        Guard.load(path, classifier, "margin")
    for plugin in (Roughness, "tests.plugins:Roughness"):
        scores = Guard.load(path, classifier, plugin)(digits.pixels[:5]).score
        torch.testing.assert_close(scores, fitted(digits.pixels[:5]).score)
