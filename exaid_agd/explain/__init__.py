"""Explainers: each maps images and classes to one attribution map per class."""

from collections.abc import Sequence

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.engines import GraphEngine
from exaid_agd.explain.deepshap import DeepShap, UnsupportedOperation
from exaid_agd.explain.explainer import Explainer
from exaid_agd.explain.gradient import GradientShap, InputXGradient, IntegratedGradients

EXPLAINERS: dict[str, type[Explainer]] = {
    "deepshap": DeepShap,
    "gradient_shap": GradientShap,
    "integrated_gradients": IntegratedGradients,
    "input_x_gradient": InputXGradient,
}


def best_explainer(classifier: Classifier, shape: Sequence[int]) -> type[Explainer]:
    """DeepSHAP, or GradientShap for a model that it has no rule for."""
    return DeepShap if isinstance(classifier.engine(shape), GraphEngine) else GradientShap


__all__ = [
    "EXPLAINERS",
    "DeepShap",
    "Explainer",
    "GradientShap",
    "InputXGradient",
    "IntegratedGradients",
    "UnsupportedOperation",
    "best_explainer",
]
