"""A few of a job's attacked images, for the report: the two worst misses and a typical one."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.data.cache import Arrays, packed, unpacked
from exaid_agd.data.images import to_bytes, to_float
from exaid_agd.detectors.tools.references import References
from exaid_agd.experiment.trial import Trial
from exaid_agd.guard.fitting import SHOWN_REFERENCES
from exaid_agd.guard.pictures import coloured, explainer_for

BACKGROUND = 4
TILE, FRAME = 96, 3  # In pixels. Smaller images are enlarged to about a tile.
COLUMNS = ("Clean", "Attacked", "Perturbation", "Explanation", "Prototype")


def draw_gallery(trial: Trial, scored: Arrays) -> Arrays:
    """One RGB "picture" with a row per example, and the examples' entries in `scored`."""
    attempts, classifier = trial.attempts, trial.classifier
    if not len(order := scored["score"].argsort(stable=True)):
        return {}
    chosen = order[sorted({0, min(1, len(order) - 1), len(order) // 2})]
    clean = trial.test[attempts.rows[attempts.attacked.success][chosen]].images
    attacked = attempts.attacked.successful[chosen].images
    references = References.choose(classifier, trial.data.reference, SHOWN_REFERENCES, trial.cache)
    observed = classifier.observe(attacked)
    maps = explainer_for(classifier, references, BACKGROUND)(attacked, observed.predicted)
    largest = (attacked - clean).abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-9)
    panels = (
        clean,
        attacked,
        0.5 + (attacked - clean) / (2 * largest),
        torch.stack([coloured(each) for each in maps]),
        to_float(references.pixels[references.nearest(observed)]),
    )
    rows = torch.cat([_framed(panel) for panel in panels], 3)
    examples = {name: column[chosen] for name, column in scored.items() if name != "kind"}
    for column in ("label", "predicted"):
        names = (trial.setting.class_names.get(c, str(c)) for c in examples[column].tolist())
        examples[f"{column}_name"] = packed(names)
    return {"picture": torch.cat(list(rows), 1), "size": largest.flatten()} | examples


def examples_of(gallery: Arrays) -> list[dict[str, Any]]:
    """What `draw_gallery` says about each row of its picture."""
    columns = {
        name: unpacked(column) if name.endswith("_name") else column.tolist()
        for name, column in gallery.items()
        if name != "picture"
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _framed(images: Tensor) -> Tensor:
    enlarged = F.interpolate(images, scale_factor=max(1, TILE // max(images.shape[2:])))
    return to_bytes(F.pad(enlarged, [FRAME] * 4, value=0.85)).expand(-1, 3, -1, -1)
