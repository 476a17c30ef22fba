import os
from types import SimpleNamespace

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from exaid_agd import Classifier, InputError
from exaid_agd.data.images import ImageSet
from exaid_agd.models import training
from exaid_agd.models.architectures import build_network, small
from exaid_agd.models.augment import augment
from exaid_agd.models.recipe import Recipe
from exaid_agd.models.spec import build_model
from exaid_agd.models.weights import load_weights, read_weights
from exaid_agd.seeding import seeded

CPU = torch.device("cpu")


def trained(digits, recipe, checkpoint=None):
    with seeded(0):
        network = small(10, 1)
    return network, training.train_classifier(
        network, digits, recipe, 0, CPU, "float32", checkpoint
    )


@pytest.mark.parametrize("processes", [1, 2])
def test_training_learns(processes, digits):
    recipe = Recipe(epochs=10, shift=0, flip=False, processes=processes)
    network, losses = trained(digits[:800], recipe)
    assert losses[-1] < losses[0] / 4
    assert (network(digits[800:].images).argmax(1) == digits.labels[800:]).double().mean() > 0.9


def test_interrupted_training_resumes_to_the_same_weights(digits, tmp_path, monkeypatch):
    recipe, checkpoint, epochs = Recipe(epochs=4), tmp_path / "last.ckpt", []
    expected, expected_losses = trained(digits[:200], recipe)
    record = training.CurveKeepingModule.record

    def failing_once(self, loss):
        epochs.append(self.current_epoch)
        if epochs.count(2) == 1:
            raise MemoryError
        return record(self, loss)

    monkeypatch.setattr(training.CurveKeepingModule, "record", failing_once)
    with pytest.raises(MemoryError):
        trained(digits[:200], recipe, checkpoint)
    resumed, losses = trained(digits[:200], recipe, checkpoint)
    assert epochs.count(0) == epochs.count(3)
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict())
    torch.testing.assert_close(losses, expected_losses)


@pytest.mark.parametrize("side", [16, 32])
def test_the_time_estimate_counts_the_dearer_uncropped_epochs(side, monkeypatch, caplog):
    clock, network = [0], small(2, 1)  # A step takes a second for each pixel of an image.
    network.register_forward_pre_hook(lambda _, x: clock.append(clock[-1] + x[0][0].numel()))
    monkeypatch.setattr(training, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    images = ImageSet(torch.zeros(20, 1, side, side, dtype=torch.uint8), torch.arange(20) % 2)
    with caplog.at_level("INFO", training.log.name):
        training.train_classifier(network, images, Recipe(4, batch_size=2), 0, CPU, "float32")
    (estimate,) = [record for record in caplog.records if record.name == training.log.name]
    left = clock[-1] - clock[training.TimeEstimate.LAST + 1]
    assert estimate.args[1] == pytest.approx(left / 60, abs=1)


@pytest.mark.parametrize("flip", [False, True])
def test_augmenting_draws_every_crop_and_nothing_else(flip):
    image = torch.rand(1, 3, 8, 12)
    padded = F.pad(image, [1] * 4, mode="reflect")[0]
    crops = [padded[:, top : top + 8, left : left + 12] for top in range(3) for left in range(3)]
    crops += [crop.flip(2) for crop in crops] * flip
    drawn = augment(image.expand(300, -1, -1, -1), 0.125, flip)
    assert torch.equal(drawn.unique(dim=0), torch.stack(crops).unique(dim=0))


def test_cropping_draws_windows_of_three_quarters():
    image = torch.rand(1, 1, 32, 32)
    windows = F.unfold(image, 24)[0].T
    drawn = augment(image.expand(2000, -1, -1, -1), 0.125, flip=False, cropped=True)
    assert torch.equal(drawn.flatten(1).unique(dim=0), windows.unique(dim=0))


@pytest.mark.parametrize(
    ("name", "parameters"), [("resnet18", 11_173_962), ("resnet34", 21_282_122)]
)
def test_the_cifar_resnets_have_their_usual_size(name, parameters):
    assert sum(p.numel() for p in build_network(name, 10, 3).parameters()) == parameters


def test_the_shared_weights_load(cifar_resnet, cifar):
    images = cifar(45000, 45200)
    predicted = Classifier(cifar_resnet, 0.47, 0.25).predict(images.pixels)
    assert (predicted == images.labels).double().mean() > 0.85


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("w.safetensors", lambda state: state),
        ("w.pth", lambda state: {f"module.{key}": value for key, value in state.items()}),
        (
            "w.ckpt",
            lambda state: {
                "epoch": 3,
                "state_dict": {f"model.{k}": v for k, v in state.items()}
                | {"loss.w": torch.ones(2)},
            },
        ),
    ],
)
def test_weights_load_as_people_save_them(name, wrap, digits_network, tmp_path):
    save = save_file if name.endswith("safetensors") else torch.save
    save(wrap(digits_network.state_dict()), tmp_path / name)
    network = build_model("tests.plugins:digits_model", tmp_path / name).module
    torch.testing.assert_close(network.state_dict(), digits_network.state_dict())


def test_a_checkpoint_from_before_torch_1_6_loads(tmp_path):
    table = torch.rand(4, 6)
    state = {"view": table[1:, ::2].T, "whole": table, "parameter": torch.nn.Parameter(table + 1)}
    kinds = (torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool)
    state |= {str(kind): (table * 9).to(kind) for kind in kinds}
    state |= {"count": torch.tensor(3), "empty": torch.empty(0, 2)} | small().state_dict()
    path = tmp_path / "w.th"
    torch.save({"best": 91.7, "state_dict": state}, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_weights(path), state, rtol=0, atol=0)
    whole = path.read_bytes()
    for length in (20, 300, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="damaged"):
            read_weights(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_never_runs_code(zipped, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": Payload()}, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="weights-only"):
        load_weights(small(), tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


def test_weights_that_do_not_fit_are_named(tmp_path):
    torch.save(small(classes=4).state_dict(), path := tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"\(4, 64\) in the file"):
        load_weights(small(), path)
    with pytest.raises(InputError, match="lacks"):
        load_weights(build_network("resnet18", 10, 3), path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        load_weights(small(), path)


def test_fine_tuned_timm_weights_bring_their_own_head(tmp_path):
    save_file(
        timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "w.safetensors"
    )
    model = build_model("test_resnet", tmp_path / "w.safetensors")
    assert model.module.eval()(torch.rand(1, *model.preprocessing.shape)).shape == (1, 3)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("resnet81", "not a timm model"), ("no.such:model", "Cannot import"), ("os:getcwd", "a str")],
)
def test_bad_model_names_are_named(spec, cause):
    with pytest.raises(InputError, match=cause):
        build_model(spec, None)
