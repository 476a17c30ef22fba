"""Explainers: each maps images and classes to one attribution map per class."""

from exaid_agd.explain.deepshap import DeepShap, UnsupportedOperation
from exaid_agd.explain.explainer import Explainer
from exaid_agd.explain.gradient import GradientShap, InputXGradient, IntegratedGradients

EXPLAINERS: dict[str, type[Explainer]] = {
    "deepshap": DeepShap,
    "gradient_shap": GradientShap,
    "integrated_gradients": IntegratedGradients,
    "input_x_gradient": InputXGradient,
}

__all__ = [
    "EXPLAINERS",
    "DeepShap",
    "Explainer",
    "GradientShap",
    "InputXGradient",
    "IntegratedGradients",
    "UnsupportedOperation",
]
