"""From a config to a job, checking every name and value on the way."""

import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from exaid_agd.attacks import ATTACKS, AdaptiveAttack, Attack, BudgetedAttack, Jpeg, Transfer
from exaid_agd.attacks.attack import survives_rounding
from exaid_agd.classifier.hardware import best_device, resolve_precision
from exaid_agd.data import datasets
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.splits import SHARES, check_pins, with_shares
from exaid_agd.detectors import Detector, detector_class, make_detector
from exaid_agd.errors import (
    as_list,
    require,
    require_between,
    require_choice,
    require_count,
    require_settings,
)
from exaid_agd.experiment.exchange import Imported
from exaid_agd.experiment.job import DataSettings, Job, ModelSettings, Threat
from exaid_agd.guard.calibration import images_needed
from exaid_agd.imports import class_named, code_digest, names_code
from exaid_agd.models.architectures import PRETRAINED, check_model_name
from exaid_agd.models.recipe import Recipe

type Config = Mapping[str, Any]
WANDB_MODES = ("auto", "online", "offline", "disabled")
DATASET_KEYS = ("name", "path", "size", "crop", "channels", "flip", "mean", "std", "rows", "shares")
MODEL_KEYS = ("name", "weights", "pretrained", "mean", "std", *(f.name for f in fields(Recipe)))
STAND_IN = {"name": "digits", "size": 8, "crop": None, "channels": 1, "flip": False}
ALL_ATTACKS = ATTACKS | {Imported.name: Imported}
FIT_ATTACKS = [name for name, kind in ATTACKS.items() if not issubclass(kind, AdaptiveAttack)]


def parse_job(config: Config) -> Job:
    """Raises InputError for any bad name or value, without loading anything large."""
    config = settled(config)
    require_choice("wandb.mode", config["wandb"]["mode"], WANDB_MODES)
    require_count("seed", config["seed"], least=0)
    require_count("scale.resamples", config["scale"]["resamples"])
    model = _model(config["model"], config)
    data = _data(config, trains=model.recipe is not None)
    needed = images_needed(config["fpr"])
    require(
        (data.limits["calibration"] or needed) >= needed,
        f"fpr={config['fpr']} needs scale.images.calibration of at least {needed}.",
    )
    threat, detector = _threat(config["attack"], config), _detector(config["detector"], config)
    require(
        threat.attack.rounded or not config["export"],
        "PNG files hold 8 bits, so export needs a rounded attack.",
    )
    fit_attack, fit_threat = config["fit_attack"], None
    require_choice("fit_attack", fit_attack, ("mixture", "same", *FIT_ATTACKS))
    if not detector.supervised:
        fit_attack = "none"
    elif fit_attack == "same":
        repeatable = not isinstance(threat.attack, AdaptiveAttack | Imported)
        require(repeatable, f"A detector cannot be fitted on {threat.attack.name}.")
        fit_threat = Threat(threat.attack, threat.most_images, threat.source)
    elif fit_attack != "mixture":
        section = {"name": fit_attack}
        if issubclass(ATTACKS[fit_attack], BudgetedAttack):
            section |= {"epsilon": config["fit_noise"], "stop": config["fit_stop"]}
            section |= {"rounded": False} if config["fit_stop"] == "first" else {}
        fit_threat = _threat(section, config)
    device = best_device()
    return Job(
        data=data,
        model=model,
        threat=threat,
        detector=detector,
        fit_attack=fit_attack,
        fit_threat=fit_threat,
        paired_clean=bool(config["paired_clean"]),
        fpr=config["fpr"],
        precision=resolve_precision(config["precision"], device),
        device=device.type,
        seed=config["seed"],
        resamples=config["scale"]["resamples"],
    )


def settled(config: Config) -> Config:
    """With fractions read, and with the stand-ins of a smoke run in place."""
    config = _with_fractions(config)
    dataset, model, scale = config["dataset"], config["model"], config["scale"]
    if not scale["stand_in"]:
        return config
    # Whatever would be downloaded or trained at length is replaced. The user's own files stay.
    if dataset["path"] is None and dataset["name"] in datasets.LARGE:
        dataset = {**dataset, **STAND_IN, "mean": 0.3, "std": 0.4, "rows": {}, "shares": {}}
        model = {**model, "weights": None}
    is_ready = model["weights"] or (model["name"] in PRETRAINED and dataset["name"] == "imagenet")
    if not is_ready and not names_code(model["name"]):
        check_model_name(model["name"])
        model = {**model, "name": "small", "mean": None, "std": None}
    return {**config, "dataset": dataset, "model": model}


def given(section: Config) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}


def _with_fractions(value: Any, key: str = "") -> Any:
    """Hydra reads 8/255 as a string."""
    if isinstance(value, Mapping):
        return {name: _with_fractions(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_fractions(inner) for inner in value]
    fraction = isinstance(value, str) and re.fullmatch(r"(\d+(?:\.\d+)?)/([1-9]\d*)", value)
    is_path = key.endswith(("path", "weights", "runs_dir"))
    return float(fraction[1]) / int(fraction[2]) if fraction and not is_path else value


def _existing(key: str, value: object) -> Path | None:
    if value is None:
        return None
    path = Path(str(value)).expanduser().resolve()
    require(path.exists(), f"{key} is {value}, which does not exist.")
    return path


def _data(config: Config, trains: bool) -> DataSettings:
    section = config["dataset"]
    require_settings("dataset", "the dataset", section, DATASET_KEYS)
    if not names_code(name := section["name"]):
        require_choice("dataset", name, datasets.NAMES)
    path = _existing("dataset.path", section["path"])
    require(
        path or name not in ("folder", "imagenet"),
        f"dataset={name} needs a local copy: dataset.path=FOLDER, or paths.{name}=FOLDER.",
    )
    check_pins(pins := given(section["rows"]))
    shares = with_shares(given(section["shares"]))
    sizes = "imagenet_images" if name == "imagenet" else "images"
    limits = dict(config["scale"][sizes])
    for split in SHARES:
        limit = 1 if limits[split] is None else limits[split]
        require_count(f"scale.{sizes}.{split}", limit, least=int(trains or split != "train"))
    if not trains:
        limits["train"] = 0
    size = section["size"] if isinstance(section["size"], list) else [section["size"]] * 2
    require(len(size) == 2, f"dataset.size must be a number or [height, width], not {size}.")
    preprocessing = Preprocessing(size[0], size[1], section["channels"], section["crop"])
    return DataSettings(name, code_digest(name), path, preprocessing, pins, shares, limits)


def _model(section: Config, config: Config) -> ModelSettings:
    dataset = config["dataset"]
    require_settings("model", "the model", settings := given(section), MODEL_KEYS)
    check_model_name(name := settings.pop("name"))
    weights = _existing("model.weights", settings.pop("weights", None))
    mean, std = (settings.pop(key, dataset[key]) for key in ("mean", "std"))
    ready = settings.pop("pretrained", False) or weights or name in PRETRAINED
    recipe = None if ready else Recipe(**{"flip": dataset["flip"], **settings})
    return ModelSettings(name, code_digest(name), mean, std, weights, recipe)


def _detector(section: Config, config: Config) -> Detector:
    """The scale sets the sizes that the user has not."""
    settings, scale = given(section), config["scale"]
    kind, preset = detector_class(settings["name"]), settings.get("preset", "default")
    sizes = {"trunk_steps": scale["trunk_steps"], "background": scale["background"].get(preset)}
    ours = [] if names_code(settings["name"]) else [each.name for each in fields(kind)]
    return make_detector(
        **{key: size for key, size in given(sizes).items() if key in ours} | settings
    )


def _threat(section: Config, config: Config) -> Threat:
    name = section["name"]
    kind: type[Attack] = class_named("attack", name, ALL_ATTACKS, Attack)
    settings = _scaled_attack(name, config) | given(section)
    del settings["name"]
    around = ["images", "jpeg", "resubmissions", "redraws"]
    around += ["model", "model_weights", "model_mean", "model_std"] * issubclass(kind, Transfer)
    around += ["best_of", "others", "longer"] * issubclass(kind, AdaptiveAttack)
    require_settings("attack", name, settings, [*(f.name for f in fields(kind) if f.repr), *around])
    extra = {key: settings.pop(key) for key in around if key in settings}
    for key in ("images", "longer", "resubmissions", "redraws"):
        require_count(f"attack.{key}", extra.get(key, 1), least=int(key == "images"))
    for key in ("others", "longer"):
        require(key not in extra or "best_of" in extra, f"attack.{key} needs attack.best_of=true.")
    if issubclass(kind, BudgetedAttack):
        epsilon = settings.setdefault("epsilon", config["noise"]["epsilon"])
        require_between("noise.epsilon (a fraction of the pixel range, as in 8/255)", epsilon, 0, 1)
        settings.setdefault("rounded", survives_rounding(epsilon))
    if kind is Imported:
        require("path" in settings, "attack=imported needs attack.path=FOLDER.")
        settings["path"] = _existing("attack.path", settings["path"])
    detector = config["detector"]["name"]
    others = [other for other in as_list("", extra.get("others", []), True) if other != detector]
    return Threat(
        attack=kind(**settings),
        most_images=extra.get("images"),
        source=_second_model(extra, config) if issubclass(kind, Transfer) else None,
        jpeg=Jpeg(quality=extra["jpeg"]) if "jpeg" in extra else None,
        best_of=bool(extra.get("best_of")),
        others=tuple(_detector({"name": other}, config) for other in others),
        longer=extra.get("longer", 0),
        resubmissions=extra.get("resubmissions", 0),
        redraws=extra.get("redraws", 0),
    )


def _scaled_attack(name: str, config: Config) -> dict[str, Any]:
    """The scale's settings. An attack that is costly on small images gets fewer on ImageNet."""
    scale = config["scale"]
    settings = given(scale["attacks"].get(name, {}))
    if config["dataset"]["name"] == "imagenet" and "images" in settings:
        settings["images"] = scale["imagenet_costly"] or settings["images"]
    return settings


def _second_model(extra: Config, config: Config) -> ModelSettings:
    usual = "small" if config["scale"]["stand_in"] else "resnet20"
    if config["model"]["name"] in PRETRAINED:
        usual = next(name for name in PRETRAINED if name != config["model"]["name"])
    section = {key: extra.get(f"model_{key}") for key in ("weights", "mean", "std")}
    section["name"] = extra.get("model", usual)
    return _model(section | {"epochs": config["scale"]["second_model_epochs"]}, config)
