"""The protected model, and how to run it fast."""

from exaid_agd.classifier.classifier import Classifier, Observed

__all__ = ["Classifier", "Observed"]
