"""A random forest, fitted by scikit-learn and kept as plain arrays."""

import torch
from torch import Tensor

from exaid_agd.data.cache import Arrays
from exaid_agd.detectors.tools.filters import with_gradient_of
from exaid_agd.errors import require

SOFTNESS = 0.5  # Of a split's stand-in, as a share of the spread of that feature's thresholds.


def fit_forest(features: Tensor, attacked: Tensor, trees: int, leaf_size: int, seed: int) -> Arrays:
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(
        trees,
        criterion="entropy",
        min_samples_leaf=leaf_size,
        max_features=0.3,
        class_weight="balanced",
        random_state=seed,
    )
    model.fit(features.numpy(), attacked.numpy())
    fitted = [estimator.tree_ for estimator in model.estimators_]
    sizes = torch.tensor([tree.node_count for tree in fitted])
    roots = sizes.cumsum(0) - sizes

    def joined(attribute: str) -> Tensor:
        return torch.cat([torch.tensor(getattr(tree, attribute)) for tree in fitted])

    children = torch.stack([joined("children_left"), joined("children_right")], 1)
    # A leaf points at itself, so that every row can take the same number of steps.
    itself = torch.arange(len(children))[:, None]
    children = torch.where(children < 0, itself, children + roots.repeat_interleave(sizes)[:, None])
    return {
        "roots": roots,
        "children": children,
        "feature": joined("feature").clamp(min=0),
        "threshold": joined("threshold"),
        "probability": joined("value")[:, 0, 1].clone(),
    }


class Forest:
    """Scores rows of `width` features. A row with a NaN scores NaN."""

    def __init__(self, arrays: Arrays, width: int) -> None:
        self.roots, self.children = arrays["roots"], arrays["children"]
        self.feature, self.threshold = arrays["feature"], arrays["threshold"]
        self.probability = arrays["probability"]
        nodes = len(self.children)
        # Children that come after their parent cannot form a loop.
        forward = self.children >= torch.arange(nodes)[:, None]
        require(
            len(self.feature) == len(self.threshold) == len(self.probability) == nodes
            and (forward & (self.children < nodes)).all()
            and ((self.roots >= 0) & (self.roots < nodes)).all()
            and ((self.feature >= 0) & (self.feature < width)).all(),
            "The stored forest is damaged.",
        )

    def __call__(self, features: Tensor) -> Tensor:
        exact = self._walk(features.detach().cpu())
        return (
            with_gradient_of(self._soft(features.cpu()), exact) if features.requires_grad else exact
        )

    def _soft(self, features: Tensor) -> Tensor:
        """The forest with a sigmoid for each split, worked out from the leaves up."""
        inner = self.children[:, 0] != self.children[:, 1]
        spread = torch.ones(len(inner))
        for feature in self.feature[inner].unique():
            splits = inner & (self.feature == feature)
            spread[splits] = float(self.threshold[splits].std(correction=0).clamp(min=1e-3))
        right = (
            (features[:, self.feature] - self.threshold.float()) / (SOFTNESS * spread)
        ).sigmoid()
        values, level = self.probability.float().expand_as(right), self.roots
        while len(level):
            level = self.children[level[inner[level]]].flatten()
            values = values[:, self.children[:, 0]].lerp(values[:, self.children[:, 1]], right)
        return values[:, self.roots].mean(1)

    def _walk(self, features: Tensor) -> Tensor:
        nodes = self.roots.expand(len(features), -1)
        while True:
            goes_right = features.gather(1, self.feature[nodes]) > self.threshold[nodes]
            reached = self.children[nodes, goes_right.long()]
            if torch.equal(reached, nodes):
                scores = self.probability[nodes].mean(1).float()
                return scores.masked_fill(~features.isfinite().all(1), torch.nan)
            nodes = reached
