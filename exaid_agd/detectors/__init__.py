"""Detectors, by name."""

from dataclasses import fields
from typing import Any

from exaid_agd.detectors.agd.agd import Agd
from exaid_agd.detectors.detector import Detector, FeatureDetector, FitData
from exaid_agd.detectors.exaid.exaid import ExaidFamiliar, ExaidUnknown, SecondOpinion
from exaid_agd.detectors.margin import Margin
from exaid_agd.errors import require, require_choice, require_settings
from exaid_agd.imports import import_named, names_code

DETECTORS: dict[str, type[Detector]] = {
    "agd": Agd,
    "exaid_unknown": ExaidUnknown,
    "exaid_familiar": ExaidFamiliar,
    "second_opinion": SecondOpinion,
    "margin": Margin,
}


def detector_class(name: str) -> type[Detector]:
    """One of ours by name, or a plug-in as `package.module:Class`."""
    if not names_code(name):
        require_choice("detector", name, DETECTORS)
        return DETECTORS[name]
    found: type[Detector] = import_named(name)
    is_detector = isinstance(found, type) and issubclass(found, Detector)
    require(is_detector, f"{name} is not a subclass of exaid_agd.detectors.Detector.")
    return found


def detector_name(kind: type[Detector]) -> str:
    ours = {known: name for name, known in DETECTORS.items()}
    return ours.get(kind, f"{kind.__module__}:{kind.__qualname__}")


def make_detector(name: str, preset: str = "default", **settings: Any) -> Detector:
    """`settings` override the preset's."""
    kind = detector_class(name)
    valid = [field.name for field in fields(kind)] + ["preset"] * bool(kind.presets)
    require_settings("detector", name, [*settings, *["preset"] * (preset != "default")], valid)
    require_choice(f"preset of {name}", preset, ("default", *kind.presets))
    return kind(**kind.presets.get(preset, {}) | settings)


__all__ = ["DETECTORS", "Detector", "FeatureDetector", "FitData", "make_detector"]
