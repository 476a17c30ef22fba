"""What a job leaves in its folder: result.json and scores.csv."""

import csv
import json
import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from exaid_agd.atomic import atomic_path
from exaid_agd.errors import InputError, require
from exaid_agd.experiment.metrics import Scores

FORMAT = 1
RESULT_FILE, SCORES_FILE, GALLERY_FILE = "result.json", "scores.csv", "gallery.png"


@dataclass(frozen=True)
class Result:
    folder: Path
    identity: dict[str, Any]
    setting: dict[str, Any]  # What else decides it: the data, the classifier and the scale.
    config: dict[str, Any]
    status: str = (
        "failed"  # Or "ok", "no successful attack", "too few references", "not evaluated".
    )
    metrics: dict[str, float] = field(default_factory=dict)
    examples: list[dict[str, Any]] = field(default_factory=list)  # The gallery's rows.
    computed: list[str] = field(default_factory=list)  # The stages that were not in the cache.
    error: str = ""

    def write(self, scores: Scores | None = None) -> None:
        if scores is not None:
            names = [each.name for each in fields(scores)]
            with atomic_path(self.folder / SCORES_FILE) as path, path.open("w", newline="") as file:
                rows = zip(*(getattr(scores, name).tolist() for name in names), strict=True)
                csv.writer(file).writerows([names, *rows])
        content = {"format": FORMAT} | {f.name: getattr(self, f.name) for f in fields(self)[1:]}
        content["metrics"] = {k: None if math.isnan(v) else v for k, v in self.metrics.items()}
        with atomic_path(self.folder / RESULT_FILE) as path:
            path.write_text(json.dumps(content, indent=1))

    @classmethod
    def read(cls, folder: Path) -> "Result":
        path = folder / RESULT_FILE
        try:
            content = json.loads(path.read_bytes())
            require(content.pop("format") <= FORMAT, f"{path} is from a newer exaid_agd. Upgrade.")
            metrics = {k: math.nan if v is None else v for k, v in content.pop("metrics").items()}
            return cls(folder, metrics=metrics, **content)
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not a job's result: {error!r}") from error

    @cached_property
    def scores(self) -> Scores:
        with (self.folder / SCORES_FILE).open(newline="", encoding="utf-8-sig") as file:
            columns = {name: np.array(rest) for name, *rest in zip(*csv.reader(file), strict=True)}
        return Scores(
            kind=columns["kind"],
            source=columns["source"].astype(np.int64),
            label=columns["label"].astype(np.int64),
            predicted=columns["predicted"].astype(np.int64),
            score=columns["score"].astype(np.float64),
            flagged=columns["flagged"] == "True",
            compared=columns["compared"] == "True",
        )
