"""Detectors, by name."""

from dataclasses import fields
from typing import Any

from exaid_agd.detectors.agd.agd import Agd
from exaid_agd.detectors.baselines.anr import Anr
from exaid_agd.detectors.baselines.dknn import Dknn
from exaid_agd.detectors.baselines.lid import Lid, LidUnsupervised
from exaid_agd.detectors.baselines.mahalanobis import Mahalanobis, MahalanobisUnsupervised
from exaid_agd.detectors.baselines.margin import Margin
from exaid_agd.detectors.baselines.rand1 import Rand1
from exaid_agd.detectors.baselines.squeezing import FeatureSqueezing, Median
from exaid_agd.detectors.checking import ContractError, check_detector
from exaid_agd.detectors.detector import Detector, FeatureDetector, FitData
from exaid_agd.detectors.exaid.exaid import ExaidFamiliar, ExaidUnknown, SecondOpinion
from exaid_agd.detectors.fused.fused import Fused
from exaid_agd.errors import require_choice, require_settings
from exaid_agd.imports import class_named

DETECTORS: dict[str, type[Detector]] = {
    "fused": Fused,
    "agd": Agd,
    "exaid_unknown": ExaidUnknown,
    "exaid_familiar": ExaidFamiliar,
    "second_opinion": SecondOpinion,
    "margin": Margin,
    "anr": Anr,
    "mahalanobis": Mahalanobis,
    "mahalanobis_unsupervised": MahalanobisUnsupervised,
    "lid": Lid,
    "lid_unsupervised": LidUnsupervised,
    "rand1": Rand1,
    "median": Median,
    "feature_squeezing": FeatureSqueezing,
    "dknn": Dknn,
}


def detector_class(name: str) -> type[Detector]:
    """One of ours by name, or a plug-in as `package.module:Class`."""
    return class_named("detector", name, DETECTORS, Detector)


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


__all__ = [
    "DETECTORS",
    "ContractError",
    "Detector",
    "FeatureDetector",
    "FitData",
    "check_detector",
    "make_detector",
]
