"""The guard that users hold: fit, judge, calibrate, save and load."""

import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import torch
from torch import Tensor

from exaid_agd.attacks import Attack, Opponent
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.checks import Images, checked_pixels
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.data.decode import FileLike
from exaid_agd.data.images import batch_size_for, to_float
from exaid_agd.data.sources import decode_all
from exaid_agd.detectors import Detector, detector_class, detector_name, make_detector
from exaid_agd.errors import InputError, require
from exaid_agd.guard.calibration import Calibration, Scored, images_needed, tie_breakers
from exaid_agd.guard.card import Card
from exaid_agd.guard.contents import Contents
from exaid_agd.guard.defence import Defence
from exaid_agd.guard.file import read_guard, write_guard
from exaid_agd.guard.fitting import fit_contents, recalibrated
from exaid_agd.guard.inputs import Size, offer
from exaid_agd.guard.steps import MIXTURE, FitAttack
from exaid_agd.imports import names_code

NO_LABEL = -1
type PlugIn = str | type[Detector] | None
type Upload = str | os.PathLike[str] | bytes | BinaryIO


@dataclass(frozen=True)
class Verdict:
    """One entry per image. An image that cannot be judged has a NaN score, and is flagged."""

    label: Tensor  # The classifier's prediction, or -1 if there is none.
    score: Tensor  # Higher is more suspicious.
    p_value: Tensor  # The share of clean images that are at least as suspicious.
    flagged: Tensor
    evidence: Sequence[str]  # What raised each flag most, if the detector can tell. Else "".

    def __bool__(self) -> bool:
        raise TypeError("A verdict is neither true nor false. Use verdict.flagged.any().")


class Guard:
    """Call it on a batch for a `Verdict`. Make one with `Guard.fit` or `Guard.load`."""

    def __init__(self, contents: Contents, classifier: Classifier, plugin: PlugIn = None) -> None:
        _require_classifier(classifier)
        kind = _detector_kind(contents.detector, plugin)
        contents.classifier.check(classifier, contents.references)
        self.contents, self.classifier = contents, classifier
        self.detector = kind(**contents.settings).load(classifier, contents.state)

    def __reduce__(self) -> tuple[Any, ...]:
        """For copies and worker processes. `save` is the way to store a guard."""
        return type(self), (self.contents, self.classifier, type(self.detector))

    @classmethod
    def fit(
        cls,
        classifier: Classifier,
        images: Any,
        labels: Any = None,
        detector: str | Detector = "fused",
        fpr: float = 0.05,
        seed: int | None = None,
        *,
        fit_attack: Sequence[Attack] | Attack | str = "mixture",
        size: Size = None,
        classes: Sequence[str] | None = None,
        max_images: int | None = None,
        insist: bool = False,
    ) -> Self:
        """Split `images`, attack some, fit the detector, and set its threshold for `fpr`.

        The rate holds only for images that the classifier was never trained on. `images` is a
        tensor, an array, a Dataset or a folder; without labels, the predictions stand in. Files
        are resized to `size`, and `classes` names the model's outputs in order. Without a `seed`,
        the detector's key is a fresh secret. `insist` skips the checks for memorised data and low
        accuracy.
        """
        _require_classifier(classifier)
        images_needed(fpr)
        chosen = make_detector(detector) if isinstance(detector, str) else detector
        require(
            isinstance(chosen, Detector), f"{detector!r} is not a detector, or the name of one."
        )
        json.dumps(chosen.settings)  # Fails now, rather than when the guard is saved.
        plan = _plan(fit_attack)
        with own_numerics(classifier.device):
            offered = offer(classifier, images, labels, size, classes)
            contents = fit_contents(
                classifier, offered, chosen, plan, fpr, seed, max_images, insist
            )
        return cls(contents, classifier, type(chosen))

    def __call__(self, images: Images) -> Verdict:
        """Judge NCHW images, as uint8 or as floats in [0, 1]. The verdict is on their device."""
        contents, pixels = self.contents, checked_pixels(images)
        require(
            pixels.shape[1:] == contents.preprocessing.shape,
            f"The guard was fitted on images shaped {contents.preprocessing.shape}, "
            f"and these are shaped {tuple(pixels.shape[1:])}.",
        )
        label = torch.full((len(pixels),), NO_LABEL)
        scored = Scored(torch.full((len(pixels),), torch.nan).float(), torch.zeros_like(label))
        evidence, size = [""] * len(pixels), batch_size_for(pixels.shape)
        for start in range(0, len(pixels), size):
            rows = slice(start, start + size)
            judged = self._judge(pixels[rows])
            label[rows], scored.scores[rows], scored.ties[rows], evidence[rows] = judged
        p_value, flagged = contents.calibration.p_values(scored), contents.calibration.flags(scored)
        there = pixels.device
        raised = [name * flag for name, flag in zip(evidence, flagged.tolist(), strict=True)]
        return Verdict(
            label.to(there), scored.scores.to(there), p_value.to(there), flagged.to(there), raised
        )

    def _judge(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, list[str]]:
        with own_numerics(self.classifier.device):
            images = to_float(pixels.to(self.classifier.device))
            observed = self.classifier.observe(images.nan_to_num(0, 0, 0).clamp(0, 1))
            sound = images.flatten(1).isfinite().all(1) & observed.logits.isfinite().all(1)
            scores = torch.full((len(images),), torch.nan).float()
            named = {}
            if sound.any():
                features = self.detector.features(observed[sound])
                scores[sound.cpu()] = self.detector.judge(features).cpu().float()
                rows = sound.nonzero()[:, 0].tolist()
                named = dict(zip(rows, self.detector.evidence(features), strict=True))
            label = observed.predicted.masked_fill(~sound, NO_LABEL).cpu()
            ties = tie_breakers(observed.images, self.contents.key)
            return label, scores, ties, [named.get(row, "") for row in range(len(images))]

    def calibrate(
        self,
        images: Any = None,
        labels: Any = None,
        *,
        fpr: float | None = None,
        classes: Sequence[str] | None = None,
        max_images: int | None = None,
        insist: bool = False,
    ) -> Self:
        """Change the rate, the calibration images or both, in place and without refitting.

        Images that the guard was fitted on are left out. Labels serve only to check the images.
        """
        contents = self.contents
        images_needed(fpr := contents.calibration.fpr if fpr is None else fpr)
        if images is None:
            calibration = Calibration(contents.calibration.clean, fpr)
            self.contents = replace(contents, calibration=calibration)
            return self
        with own_numerics(self.classifier.device):
            names = classes or contents.class_names
            offered = offer(self.classifier, images, labels, contents.preprocessing, names)
            self.contents = recalibrated(contents, self.detector, offered, fpr, max_images, insist)
        return self

    @property
    def fpr(self) -> float:
        return self.contents.calibration.fpr

    @property
    def card(self) -> Card:
        return Card.of(self.contents)

    def opponent(self) -> Opponent:
        """For an adaptive attack: this guard as an attacker would copy it, with another key."""
        return Defence(self.detector, self.contents.calibration, self.contents.key).opponent()

    def read(self, files: Sequence[Upload]) -> Tensor:
        """Paths, bytes or open binary files as a batch, decoded and resized as in fitting."""
        require(not isinstance(files, str | os.PathLike | bytes), "Pass a list of files.")
        rows = torch.arange(len(files))
        return decode_all(rows, lambda row: _located(files[row], row), self.contents.preprocessing)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file holds reference images and a secret key, so only its owner can read it."""
        write_guard(self.contents, Path(path))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], classifier: Classifier, detector: PlugIn = None
    ) -> Self:
        """Refuses any classifier but the one it was fitted on. A plug-in detector must be given
        again, as its class or as `package.module:Class`: a file never causes an import."""
        return cls(read_guard(Path(path)), classifier, detector)


def _require_classifier(classifier: object) -> None:
    require(
        isinstance(classifier, Classifier),
        f"The classifier is a {type(classifier).__name__}. Wrap it: Classifier(module, mean, std).",
    )


def _located(file: Upload, place: int) -> tuple[str, FileLike]:
    if isinstance(file, str | os.PathLike):
        return str(file), Path(file)
    require(
        isinstance(file, bytes) or hasattr(file, "read"),
        f"File {place} must be a path, bytes or an open binary file, not {type(file).__name__}.",
    )
    return f"File {place}", io.BytesIO(file) if isinstance(file, bytes) else file


def _plan(fit_attack: Sequence[Attack] | Attack | str) -> Sequence[FitAttack]:
    if fit_attack == "mixture":
        return MIXTURE
    attacks: Any = fit_attack if isinstance(fit_attack, list | tuple) else [fit_attack]
    require(
        all(isinstance(attack, Attack) for attack in attacks),
        f'fit_attack must be "mixture", or attacks such as PGD(epsilon=8/255), not {fit_attack!r}.',
    )
    return [FitAttack(attack) for attack in attacks]


def _detector_kind(stored: str, plugin: PlugIn) -> type[Detector]:
    if plugin is None:
        if names_code(stored):
            raise InputError(
                f"The guard uses the plug-in detector {stored!r}, and a file never causes an "
                "import. If you trust that code, name it again (--detector, or detector=)."
            )
        return detector_class(stored)
    kind = detector_class(plugin) if isinstance(plugin, str) else plugin
    # A plug-in's module may have moved, or have been __main__.
    same = kind.__qualname__ == stored.partition(":")[2] or detector_name(kind) == stored
    require(same, f"The guard uses the detector {stored!r}, not {detector_name(kind)!r}.")
    return kind
