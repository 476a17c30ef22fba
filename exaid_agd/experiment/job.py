"""One job's settings, checked and reduced to what decides its result."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from exaid_agd.attacks import ATTACKS, Attack, BudgetedAttack
from exaid_agd.attacks.attack import GREY_LEVEL
from exaid_agd.classifier.hardware import best_device, resolve_precision
from exaid_agd.data import datasets
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.splits import SHARES, check_pins
from exaid_agd.detectors import Detector, make_detector
from exaid_agd.errors import (
    require,
    require_between,
    require_choice,
    require_count,
    require_settings,
)
from exaid_agd.guard.calibration import images_needed
from exaid_agd.models.architectures import ARCHITECTURES
from exaid_agd.models.recipe import Recipe

Config = Mapping[str, Any]
WANDB_MODES = ("auto", "online", "offline", "disabled")
DATASET_KEYS = ("name", "path", "size", "channels", "flip", "mean", "std", "rows")
STAND_IN = {"name": "digits", "size": 8, "channels": 1, "flip": False, "mean": 0.3, "std": 0.4}
# Overrides that a column of the results already shows, or that change no result.
NOT_A_VARIANT = re.compile(
    r"(dataset|model|attack|noise|detector|fit_attack|seed|runs_dir|noise\.epsilon"
    r"|attack\.(stop|rounded)|detector\.name|wandb\..*|hydra[./].*)="
)


@dataclass(frozen=True)
class DataSettings:
    name: str
    path: Path | None
    preprocessing: Preprocessing
    pins: dict[str, list[int]]
    limits: dict[str, int | None]


@dataclass(frozen=True)
class ModelSettings:
    name: str
    mean: Any
    std: Any
    weights: Path | None
    recipe: Recipe | None  # Only without weights.


@dataclass(frozen=True)
class Threat:
    attack: Attack
    most_images: int | None


@dataclass(frozen=True)
class Job:
    data: DataSettings
    model: ModelSettings
    threat: Threat
    detector: Detector
    fit_attack: str
    fit_threat: Threat | None  # None for the mixture, and for an unsupervised detector.
    fpr: float
    precision: str
    device: str
    seed: int
    resamples: int


def parse_job(config: Config) -> Job:
    """Raises InputError for any bad name or value, without loading anything large."""
    config = _with_stand_ins(_with_fractions(config))
    require_choice("wandb.mode", config["wandb"]["mode"], WANDB_MODES)
    require_count("seed", config["seed"], least=0)
    require_count("scale.resamples", config["scale"]["resamples"])
    data = _data(config)
    needed = images_needed(config["fpr"])
    require(
        (data.limits["calibration"] or needed) >= needed,
        f"fpr={config['fpr']} needs scale.images.calibration of at least {needed}.",
    )
    threat = _threat(config["attack"], config)
    detector = make_detector(**_given(config["detector"]))
    fit_attack = config["fit_attack"]
    require_choice("fit_attack", fit_attack, ("mixture", "same", *ATTACKS))
    fit_threat = None
    if not detector.supervised:
        fit_attack = "none"
    elif fit_attack != "mixture":
        fit_threat = threat if fit_attack == "same" else _threat({"name": fit_attack}, config)
    device = best_device()
    return Job(
        data=data,
        model=_model(config),
        threat=threat,
        detector=detector,
        fit_attack=fit_attack,
        fit_threat=fit_threat,
        fpr=config["fpr"],
        precision=resolve_precision(config["precision"], device),
        device=device.type,
        seed=config["seed"],
        resamples=config["scale"]["resamples"],
    )


def identify(job: Job, config: Config, overrides: Iterable[str]) -> dict[str, Any]:
    """The columns that tell this job from every other."""
    attack = job.threat.attack
    budgeted = attack if isinstance(attack, BudgetedAttack) else None
    fit_attack = job.fit_attack
    if job.fit_threat and fit_attack != "same" and not budgeted:
        fit_attack = str(job.fit_threat.attack)  # With its budget, which `noise` does not show.
    plain = (override.lstrip("+") for override in overrides)
    return {
        "dataset": job.data.name,
        "model": job.model.name,
        "attack": attack.name,
        "noise": budgeted and budgeted.epsilon,
        "stop": budgeted.stop if budgeted else "first",
        "rounded": attack.rounded,
        "detector": config["detector"]["name"],
        "fit_attack": fit_attack,
        "seed": job.seed,
        "variant": sorted(override for override in plain if not NOT_A_VARIANT.match(override)),
    }


def _with_fractions(value: Any, key: str = "") -> Any:
    """Hydra reads 8/255 as a string."""
    if isinstance(value, Mapping):
        return {name: _with_fractions(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_fractions(inner) for inner in value]
    fraction = isinstance(value, str) and re.fullmatch(r"(\d+(?:\.\d+)?)/([1-9]\d*)", value)
    is_path = key in ("path", "weights", "runs_dir")
    return float(fraction[1]) / int(fraction[2]) if fraction and not is_path else value


def _with_stand_ins(config: Config) -> Config:
    """Whatever would be downloaded or trained at length is replaced. The user's own files stay."""
    dataset, model = config["dataset"], config["model"]
    if not config["scale"]["stand_in"]:
        return config
    if dataset["path"] is None and dataset["name"] not in ("digits", "folder"):
        dataset, model = {**dataset, **STAND_IN, "rows": {}}, {**model, "weights": None}
    if model["weights"] is None:
        model = {**model, "name": "small"}
    return {**config, "dataset": dataset, "model": model}


def _given(section: Config) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}


def _existing(key: str, value: object) -> Path | None:
    if value is None:
        return None
    path = Path(str(value)).expanduser().resolve()
    require(path.exists(), f"{key} is {value}, which does not exist.")
    return path


def _data(config: Config) -> DataSettings:
    section, limits = config["dataset"], dict(config["scale"]["images"])
    require_settings("dataset", "the dataset", section, DATASET_KEYS)
    require_choice("dataset", section["name"], datasets.NAMES)
    path = _existing("dataset.path", section["path"])
    require(path or section["name"] != "folder", "dataset=folder needs dataset.path=FOLDER.")
    check_pins(pins := _given(section["rows"]))
    for split in SHARES:
        require_count(f"scale.images.{split}", 1 if limits[split] is None else limits[split])
    if config["model"]["weights"] is not None:
        limits["train"] = 0
    size = section["size"] if isinstance(section["size"], list) else [section["size"]] * 2
    require(len(size) == 2, f"dataset.size must be a number or [height, width], not {size}.")
    preprocessing = Preprocessing(size[0], size[1], section["channels"])
    return DataSettings(section["name"], path, preprocessing, pins, limits)


def _model(config: Config) -> ModelSettings:
    section, dataset = _given(config["model"]), config["dataset"]
    require_settings(
        "model", "the model", section, ["name", "weights", *(f.name for f in fields(Recipe))]
    )
    require_choice("model", name := section.pop("name"), ARCHITECTURES)
    weights = _existing("model.weights", section.pop("weights", None))
    recipe = None if weights else Recipe(**{"flip": dataset["flip"], **section})
    return ModelSettings(name, dataset["mean"], dataset["std"], weights, recipe)


def _threat(section: Config, config: Config) -> Threat:
    settings, scale = _given(section), config["scale"]
    require_choice("attack", name := settings.pop("name"), ATTACKS)
    kind = ATTACKS[name]
    require_settings("attack", name, settings, [field.name for field in fields(kind)])
    if not issubclass(kind, BudgetedAttack):
        sized = {"searches": scale["cw_searches"], "steps": scale["cw_steps"]}
        return Threat(kind(**sized | settings), scale["cw_images"])
    epsilon = settings.setdefault("epsilon", config["noise"]["epsilon"])
    require_between("noise.epsilon (a fraction of the pixel range, as in 8/255)", epsilon, 0, 1)
    settings.setdefault("rounded", epsilon > 0.999 * GREY_LEVEL)
    return Threat(kind(**settings), None)
