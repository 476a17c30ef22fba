"""How `Guard.fit` divides the user's images."""

import math
from collections.abc import Sequence

import torch

from exaid_agd.data.images import ImageSet, image_hashes
from exaid_agd.errors import require
from exaid_agd.guard.calibration import images_needed

LEAST_BESIDE_CALIBRATION = 40
# More fitting or held-out images cost time and add little; more references cost memory.
MOST_FIT, MOST_HELD_OUT, MOST_REFERENCES = 1000, 500, 20_000
MOST_REFERENCE_VALUES = 2**29
USUAL_CALIBRATION, FALSE_ALARMS_WANTED = 1000, 10


def portion_sizes(count: int, fpr: float, shape: Sequence[int]) -> dict[str, int]:
    """They add up to `count`, or to less where a limit is reached."""
    needed = images_needed(fpr)
    require(
        count >= needed + LEAST_BESIDE_CALIBRATION,
        f"A false-alarm rate of {fpr:g} needs at least {needed + LEAST_BESIDE_CALIBRATION} "
        f"distinct images ({needed} to calibrate, and the rest to fit and check), "
        f"and there are {count}.",
    )
    wanted = min(count // 5, max(USUAL_CALIBRATION, FALSE_ALARMS_WANTED / fpr))
    # The rate comes in steps of 1 / (n + 1). This n puts a step just under the one asked for.
    calibration = images_needed(fpr / max(1, math.floor((wanted + 1) * fpr + 1e-9)))
    rest = count - calibration
    held_out, fit = min(MOST_HELD_OUT, rest // 8), min(MOST_FIT, 3 * rest // 8)
    most_references = min(MOST_REFERENCES, MOST_REFERENCE_VALUES // math.prod(shape))
    reference = min(most_references, rest - held_out - fit)
    return {"reference": reference, "fit": fit, "calibration": calibration, "held_out": held_out}


def first_sightings(images: ImageSet, seen: set[int]) -> ImageSet:
    """The images whose hashes are not in `seen`, to which they are then added.

    A copy of a reference image among the calibration images would look cleaner than any new one.
    """
    new = []
    for value in image_hashes(images.pixels).tolist():
        new.append(value not in seen)
        seen.add(value)
    return images if all(new) else images[torch.tensor(new)]


def divide(images: ImageSet, sizes: dict[str, int]) -> dict[str, ImageSet]:
    portions, start = {}, 0
    for name, size in sizes.items():
        portions[name], start = images[start : start + size], start + size
    return portions
