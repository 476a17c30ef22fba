"""Building a user's model from its name: a timm model, or `package.module:factory`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from exaid_agd.data.decode import Preprocessing
from exaid_agd.errors import InputError, require
from exaid_agd.imports import import_named, names_code
from exaid_agd.models.weights import load_weights, read_weights


@dataclass(frozen=True)
class NamedModel:
    """A module, and whatever is known of the input that it expects."""

    module: nn.Module
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    preprocessing: Preprocessing | None = None
    class_ids: list[str] | None = None


def build_model(spec: str, weights: Path | None) -> NamedModel:
    if not names_code(spec):
        return _from_timm(spec.removeprefix("timm/"), weights)
    factory = import_named(spec)
    require(callable(factory), f"{spec} is not callable.")
    try:
        module = factory if isinstance(factory, nn.Module) else factory()
    except TypeError as error:
        raise InputError(f"{spec} must be callable without arguments: {error}") from error
    require(isinstance(module, nn.Module), f"{spec} gave a {type(module).__name__}, not a module.")
    if weights:
        load_weights(module, weights)
    return NamedModel(module)


def _from_timm(name: str, weights: Path | None) -> NamedModel:
    import timm

    require(
        timm.is_model(name),
        f"{name!r} is not a timm model, such as resnet18.a1_in1k. "
        "Name your own model as package.module:factory.",
    )
    try:
        module: Any = timm.create_model(
            name, pretrained=weights is None, **_head_size(name, weights)
        )
    except (OSError, RuntimeError) as error:
        raise InputError(f"Could not get {name}'s weights: {error}") from error
    if weights:
        load_weights(module, weights)
    config = module.pretrained_cfg
    channels, height, width = config["input_size"]
    crop, squash = min(1.0, config["crop_pct"]), config.get("crop_mode") == "squash"
    preprocessing = Preprocessing(height, width, channels, crop, config["interpolation"], squash)
    subset = timm.data.infer_imagenet_subset(module)
    class_ids = timm.data.ImageNetInfo(subset).label_names() if subset else None
    return NamedModel(module, tuple(config["mean"]), tuple(config["std"]), preprocessing, class_ids)


def _head_size(name: str, weights: Path | None) -> dict[str, Any]:
    """Fine-tuned weights have their own number of classes."""
    import timm

    config = timm.models.get_pretrained_cfg(name)
    if weights is None or config is None:
        return {}
    heads = [config.classifier] if isinstance(config.classifier, str) else config.classifier or []
    ends = tuple(f".{head}.weight" for head in heads)
    sizes = [len(t) for key, t in read_weights(weights).items() if f".{key}".endswith(ends)]
    return {"num_classes": sizes[-1]} if sizes else {}
