"""Logistic regression over a few features, fitted by scikit-learn and kept as plain arrays."""

import torch
from torch import Tensor

from exaid_agd.data.cache import Arrays

FOLDS = 5


def fit_best_logistic(candidates: Tensor, attacked: Tensor) -> Arrays:
    """Candidates are (rows, settings, features). "choice" is the setting whose regression has the
    best AUROC on held-out folds."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(alpha=0.01, max_iter=1000))
    tables, truth = candidates.double().transpose(0, 1).numpy(), attacked.numpy()
    folds, choice = min(FOLDS, int(attacked.sum()), int((~attacked).sum())), 0
    if len(tables) > 1 and folds > 1:
        aurocs = [cross_val_score(model, t, truth, cv=folds, scoring="roc_auc") for t in tables]
        choice = max(range(len(tables)), key=lambda index: aurocs[index].mean())
    scaler, regression = model.fit(tables[choice], truth)
    weights = regression.coef_[0] / scaler.scale_
    return {
        "choice": torch.tensor(choice),
        "weights": torch.tensor(weights),
        "bias": torch.tensor(regression.intercept_[0] - weights @ scaler.mean_),
    }


def log_odds(state: Arrays, features: Tensor) -> Tensor:
    return (features.cpu().double() @ state["weights"] + state["bias"]).float()
