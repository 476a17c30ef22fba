"""The card: what a guard was fitted on, and how it did on held-out images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from exaid_agd.guard.contents import Contents, DataUsed
from exaid_agd.text import percent_interval, printable

CLASSES_SHOWN = 10
Z = 1.96


@dataclass(frozen=True)
class Rate:
    flagged: int
    total: int

    @classmethod
    def of(cls, flags: Tensor) -> Self:
        return cls(int(flags.sum()), len(flags))

    @property
    def value(self) -> float:
        return self.flagged / self.total if self.total else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval."""
        centre, weight = self.flagged + Z**2 / 2, self.total + Z**2
        reach = Z * math.sqrt(self.flagged * (1 - self.flagged / max(self.total, 1)) + Z**2 / 4)
        return max(0, (centre - reach) / weight), min(1, (centre + reach) / weight)

    def __str__(self) -> str:
        if not self.total:
            return "no attack succeeded"
        return (
            f"{self.value:6.1%}  {percent_interval(*self.interval)}  {self.flagged} of {self.total}"
        )


@dataclass(frozen=True)
class Card:
    """Print it, or read its fields. The rates are at the guard's present threshold."""

    detector: str
    fpr: float
    inputs: str  # The images' shape and normalisation.
    data: DataUsed
    accuracy: float
    false_alarms: Rate
    false_alarms_by_class: dict[str, Rate]
    false_alarms_corrupted: dict[str, Rate]
    detection: dict[str, Rate]
    milliseconds: dict[str, float]
    remarks: Sequence[str]

    @classmethod
    def of(cls, contents: Contents) -> Self:
        trials, flags = contents.trials, contents.calibration.flags
        clean = flags(trials.clean)
        return cls(
            detector=contents.detector,
            fpr=contents.calibration.fpr,
            inputs=_describe_inputs(contents),
            data=contents.data,
            accuracy=trials.accuracy,
            false_alarms=Rate.of(clean),
            false_alarms_by_class={
                f"{label} {contents.class_name(label)}".strip(): Rate.of(
                    clean[trials.labels == label]
                )
                for label in trials.labels.unique().tolist()
            },
            false_alarms_corrupted={
                name: Rate.of(flags(s)) for name, s in trials.corrupted.items()
            },
            detection={name: Rate.of(flags(s)) for name, s in trials.attacked.items()},
            milliseconds=trials.milliseconds,
            remarks=contents.remarks,
        )

    def __str__(self) -> str:
        classes = self.false_alarms_by_class
        worst = sorted(classes, key=lambda name: -classes[name].interval[0])[:CLASSES_SHOWN]
        which = "By class" if len(worst) == len(classes) else f"The worst of {len(classes)} classes"
        lines = [
            f"Guard: {self.detector}, set for {100 * self.fpr:g}% false alarms",
            *(f"  {line}" for line in (self.inputs, *self._describe_data(), *self.remarks)),
            "  Latency per image: {alone:.1f} ms alone, {batched:.1f} ms in a batch.".format_map(
                self.milliseconds
            ),
            *_section(
                "False alarms on held-out images, with 95% intervals",
                {"as they are": self.false_alarms, **self.false_alarms_corrupted},
            ),
            *_section(which, {name: rate for name, rate in classes.items() if name in worst}),
            *_section(
                "Successful attacks caught, if the attacker ignores the guard", self.detection
            ),
        ]
        rates = self.detection.values()
        overall = Rate(sum(rate.flagged for rate in rates), sum(rate.total for rate in rates))
        if overall.total and overall.interval[0] <= self.fpr:
            lines += ["", "This guard is not shown to catch more attacks than chance would."]
        return "\n".join(map(printable, lines))

    def _describe_data(self) -> Sequence[str]:
        data, portions = self.data, self.data.portions
        used = sum(portions.values())
        lines = [
            f"Used {used:,} of {data.offered:,} images: {portions['reference']:,} reference, "
            f"{portions['fit']:,} fitting, {portions['calibration']:,} calibration, "
            f"{portions['held_out']:,} held out."
        ]
        if data.dropped:
            lines.append(f"Dropped {data.dropped:,} duplicates or unreadable files.")
        if used + data.dropped < data.offered:
            lines.append("The images used are a random subsample.")
        if data.recalibrated:
            lines.append(
                f"Calibrated again on {data.recalibrated:,} images, leaving out {data.left_out:,} "
                "that were repeated, unreadable or used in fitting."
            )
        if data.labelled:
            lines.append(f"The classifier gets {self.accuracy:.1%} of the held-out images right.")
        else:
            lines.append("Without labels, predictions stood in, and accuracy was not checked.")
        if data.insisted:
            lines.append("The checks for memorised data and low accuracy were skipped.")
        return lines


def _describe_inputs(contents: Contents) -> str:
    channels, height, width = contents.preprocessing.shape
    record = contents.classifier
    mean, std = (" ".join(f"{v:.4g}" for v in values) for values in (record.mean, record.std))
    return f"For {channels}x{height}x{width} images, with mean {mean} and std {std}."


def _section(title: str, rates: dict[str, Rate]) -> list[str]:
    return ["", title, *(f"  {name:<22} {rate}" for name, rate in rates.items())]
