"""Guards for models that other people wrote."""

import io
import json
from functools import partial

import pyarrow.parquet as pq
import pytest
import timm
import torch
import transformers
from PIL import Image

from exaid_agd import Classifier, Guard, InputError
from exaid_agd.attacks import FGSM, PGD, AdaptiveJoint
from exaid_agd.cli.main import main
from exaid_agd.data.images import ImageSet
from exaid_agd.detectors import DETECTORS, make_detector
from exaid_agd.detectors.fused import combiner
from exaid_agd.guard import trials
from exaid_agd.guard.pictures import Illustrator
from exaid_agd.guard.steps import FitAttack, attack_correct
from exaid_agd.models.architectures import ResNet20
from exaid_agd.models.weights import load_weights
from tests.folders import write_folder
from tests.networks import EarlyExit, linear, settled

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def hugging_face():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=4
    )
    return settled(transformers.ResNetForImageClassification(config))


def vit():
    sizes = {"img_size": (16, 24), "patch_size": 8, "embed_dim": 16, "depth": 2}
    network = timm.create_model("test_vit", num_classes=4, **sizes)
    with torch.no_grad():  # Or one class would win whatever the image.
        network.head.bias -= network(torch.rand(20, 3, 16, 24) + 0.3).mean(0)
    return network


MODELS = {
    "returns .logits": (hugging_face, (3, 16, 24)),
    "vit": (vit, (3, 16, 24)),
    "control flow": (EarlyExit, (3, 8, 8)),
    "two grey classes": (lambda: linear((1, 5, 9), 2), (1, 5, 9)),
    "a thousand classes": (lambda: linear((3, 6, 6), 1000), (3, 6, 6)),
}


@pytest.fixture
def brief_trials(monkeypatch):
    monkeypatch.setattr(combiner, "STEPS", 30)
    monkeypatch.setattr(trials, "ATTACKS", [FitAttack(FGSM())])
    monkeypatch.setattr(trials, "TIMED_IMAGES", 1)


@pytest.mark.usefixtures("brief_trials")
@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize("model", MODELS)
def test_every_detector_guards_every_kind_of_model(model, name, tmp_path):
    build, shape = MODELS[model]
    network = build().eval()
    images = (torch.rand(54, *shape) + torch.rand(54, shape[0], 1, 1)).clamp(max=1)
    brief = {"trunk_steps": 1, "epochs": 1, "background": 2}
    brief = {key: brief[key] for key in brief if hasattr(DETECTORS[name], key)}
    options = {"fpr": 0.2, "seed": 0, "fit_attack": FGSM(epsilon=0.9), "insist": True}
    fit = partial(Guard.fit, Classifier(network), images[:48], None, make_detector(name, **brief))
    if model == "a thousand classes" and name == "dknn":
        with pytest.raises(InputError, match="reference images per class"):
            fit(**options)
        return
    fitted = fit(**options)
    fitted.save(tmp_path / "guard")
    guard = Guard.load(tmp_path / "guard", Classifier(network))
    with torch.inference_mode():
        verdict = guard(images[48:])
        outputs = [network(image[None]) for image in images[48:]]
    assert verdict.label.tolist() == [getattr(o, "logits", o).argmax() for o in outputs]
    torch.testing.assert_close(verdict.score, fitted(images[48:]).score)
    assert Image.open(Illustrator(guard, tmp_path).draw("a.png", images[50])).width == 800
    attack = AdaptiveJoint(epsilon=0.9, steps=2, opponent=guard.opponent())
    rows, attacked = attack_correct(
        guard.classifier, attack, ImageSet(images[48:], verdict.label), 0
    )
    assert torch.equal(attacked.success, guard(attacked.images.pixels).label != verdict.label[rows])


@pytest.mark.usefixtures("brief_trials")
def test_the_third_party_resnet20(shared, cifar, tmp_path, capsys):
    weights = shared / "classifiers/resnet20-12fca82f.th"
    images = write_folder(tmp_path / "images", cifar(59000, 59150))
    arguments = [
        "fit",
        "--model",
        "exaid_agd.models.architectures:ResNet20",
        "--weights",
        weights,
        "--seed",
        0,
    ]
    arguments += ["--images", images, "--out", tmp_path / "guard", "--fpr", 0.2]
    assert main(list(map(str, arguments))) == 2
    assert "mean 0.485 0.456 0.406" in capsys.readouterr().err
    arguments += ["--mean", *IMAGENET["mean"], "--std", *IMAGENET["std"]]
    assert main(list(map(str, arguments))) == 0

    load_weights(network := ResNet20(), weights)
    classifier = Classifier(network, **IMAGENET)
    guard, clean = Guard.load(tmp_path / "guard", classifier), cifar(59150, 59190)
    attacked = attack_correct(classifier, PGD(stop="first"), clean, 0)[1].successful
    assert guard(attacked.pixels).score.median() > guard(clean.pixels).score.quantile(0.7)
    with pytest.raises(InputError, match="memorised"):
        guard.calibrate(cifar(0, 300).pixels)


@pytest.mark.usefixtures("brief_trials")
def test_a_timm_name_brings_its_weights_and_preprocessing(shared, tmp_path, capsys):
    rows = pq.read_table(min((shared / "imagenet-2k").glob("train-*"))).slice(0, 48).to_pylist()
    names = timm.data.ImageNetInfo().label_names()
    for row in rows:
        (folder := tmp_path / "images" / names[row["label"]]).mkdir(parents=True)
        Image.open(io.BytesIO(row["image"]["bytes"])).resize((300, 260)).save(folder / "a.JPEG")
    guard, images = str(tmp_path / "guard"), str(tmp_path / "images")
    fit = ["fit", "--model", "resnet18.a1_in1k", "--images", images, "--out", guard]
    assert main([*fit, "--fpr", "0.2", "--detector", "margin"]) == 0
    capsys.readouterr()
    main(["scan", guard, images, "--json"])
    scanned = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(scanned) == 48
    assert sum(row["class_name"] in row["path"] for row in scanned) > 28
