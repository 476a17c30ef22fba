"""The splits and the classifier that a job works on."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.normalize import Normalized
from exaid_agd.data.cache import Arrays, nested, packed, under, unpacked
from exaid_agd.data.datasets import load_dataset
from exaid_agd.data.images import ImageSet
from exaid_agd.data.splits import SHARES, split_rows
from exaid_agd.errors import require
from exaid_agd.experiment.job import DataSettings, Job, ModelSettings
from exaid_agd.experiment.store import Store, key_of
from exaid_agd.models.architectures import build_network
from exaid_agd.models.weights import load_weights
from exaid_agd.seeding import seeded

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setting:
    splits: dict[str, ImageSet]
    test_rows: torch.Tensor  # The test images' rows in the dataset.
    classes: int
    class_names: dict[int, str]  # Of the classes that have one.
    classifier: Classifier
    curves: Arrays


_latest: dict[str, Setting] = {}  # Consecutive jobs in one process mostly share their setting.


def load_setting(job: Job, store: Store) -> Setting:
    key = key_of([str(store.root), job.data, job.model, job.seed, job.precision])
    if key not in _latest:
        _latest.clear()
        _latest[key] = _build(job, store)
    return _latest[key]


def _build(job: Job, store: Store) -> Setting:
    stored = store("splits", {"data": job.data}, lambda: _split(job.data, store.root / "downloads"))
    splits = {name: ImageSet(stored[f"{name}.pixels"], stored[f"{name}.labels"]) for name in SHARES}
    classes, train = int(stored["classes"]), splits.pop("train")
    classifier, curves = build_classifier(job, job.model, job.seed, train, classes, store)
    names = dict(enumerate(unpacked(stored["class_names"])))
    return Setting(splits, stored["test.rows"], classes, names, classifier, curves)


def build_classifier(
    job: Job, model: ModelSettings, seed: int, train: ImageSet, classes: int, store: Store
) -> tuple[Classifier, Arrays]:
    """Loaded or trained, with any training curve."""
    with seeded(seed):
        network = build_network(model.name, classes, train.pixels.shape[1])
    trained: Arrays = {}
    if model.weights:
        load_weights(network, model.weights)
    elif model.recipe:
        normalized = Normalized(network, model.mean, model.std)
        trained = _trained(job, model, seed, normalized, train, store)
        network.load_state_dict(under("weights", trained))
    classifier = Classifier(network.to(job.device), model.mean, model.std, precision=job.precision)
    outputs = classifier.engine(train.pixels.shape).classes
    require(outputs >= classes, f"{model.name} has {outputs} outputs for {classes} classes.")
    return classifier, nested("curves", under("curves", trained))


def _split(data: DataSettings, downloads: Path) -> Arrays:
    downloads.mkdir(parents=True, exist_ok=True)
    with FileLock(downloads / f"{key_of(data.name)}.lock"):
        dataset = load_dataset(data.name, data.path, data.preprocessing, downloads)
    pins = dict(data.pins)
    if data.limits["train"] == 0 and "train" not in pins:
        require(
            dataset.test_start is not None
            or data.name == "imagenet",  # Then it is the validation set.
            "The dataset has no test part, so the weights may have been trained on any of it. "
            "Say which rows with dataset.rows.train=[start,stop], or [0,0] for none.",
        )
        log.info("Taking the weights to have seen any training part whole (dataset.rows.train).")
        pins["train"] = [0, dataset.test_start or 0]
    arrays = {"classes": torch.tensor(dataset.classes), "class_names": packed(dataset.class_names)}
    splits = split_rows(dataset.source.labels, dataset.test_start, pins, data.shares)
    for name, rows in splits.items():
        rows = rows[: data.limits[name]].clone()
        images = dataset.source.take(rows)
        require(
            images.pixels.shape[1:] == data.preprocessing.shape,
            f"This copy of {data.name} is not resized, so dataset.channels and dataset.size must "
            f"match its shape, {tuple(images.pixels.shape[1:])}.",
        )
        arrays |= nested(name, {"pixels": images.pixels, "labels": images.labels, "rows": rows})
    return arrays


def _trained(
    job: Job, model: ModelSettings, seed: int, network: Normalized, train: ImageSet, store: Store
) -> Arrays:
    require(len(train) > 1, "No rows are left to train the classifier on.")
    inputs = {"model": model, "images": train.fingerprint, "seed": seed, "precision": job.precision}

    def compute(checkpoint: Path | None) -> Arrays:
        from exaid_agd.models.training import train_classifier

        assert model.recipe
        log.info("Training %s on %d images; supplied weights skip this.", model.name, len(train))
        hardware = (torch.device(job.device), job.precision)
        losses = train_classifier(network, train, model.recipe, seed, *hardware, checkpoint)
        return nested("weights", network.network.state_dict()) | {"curves.classifier": losses}

    return store.resumable("classifier", inputs, compute)
