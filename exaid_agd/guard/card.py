"""The card: what a guard was fitted on, and how it did on held-out images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from exaid_agd.guard.contents import Contents, DataUsed
from exaid_agd.text import printable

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
        low, high = (100 * end for end in self.interval)
        return f"{self.value:6.1%}  [{low:.0f}, {high:.0f}]  {self.flagged} of {self.total}"


@dataclass(frozen=True)
class Card:
    """Print it, or read its fields. The rates are at the guard's present threshold."""

    detector: str
    fpr: float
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
            *(f"  {line}" for line in (*self._describe_data(), *self.remarks)),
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
            lines.append("There were no labels, so the classifier's predictions stood in.")
        if data.insisted:
            lines.append("The checks for memorised data and low accuracy were skipped.")
        return lines


def _section(title: str, rates: dict[str, Rate]) -> list[str]:
    return ["", title, *(f"  {name:<22} {rate}" for name, rate in rates.items())]
