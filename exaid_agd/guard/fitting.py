"""From the user's images to a guard's contents, and from there to a new calibration."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from tqdm import tqdm

from exaid_agd.classifier import Classifier
from exaid_agd.data.cache import under
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.images import ImageSet, batch_size_for, image_hashes
from exaid_agd.detectors import Detector, FitData, detector_name
from exaid_agd.detectors.tools.references import References
from exaid_agd.errors import require, require_count
from exaid_agd.guard.calibration import Calibration, Scored, images_needed
from exaid_agd.guard.contents import ClassifierRecord, Contents, DataUsed
from exaid_agd.guard.defence import Defence
from exaid_agd.guard.inputs import Offered
from exaid_agd.guard.portions import divide, first_sightings, portion_sizes
from exaid_agd.guard.steps import FitAttack, fit_detector, score_set
from exaid_agd.guard.suitability import SAMPLE, check_sample
from exaid_agd.guard.trials import run_trials
from exaid_agd.seeding import derive_seed, make_key

log = logging.getLogger(__name__)
SHOWN_REFERENCES = 1000  # Kept for pictures, if the detector has none of its own.


def fit_contents(
    classifier: Classifier,
    offered: Offered,
    detector: Detector,
    attacks: Sequence[FitAttack],
    fpr: float,
    seed: int | None,
    max_images: int | None,
    insist: bool,
) -> Contents:
    key, shape = make_key(seed), offered.preprocessing.shape
    seed = derive_seed(key)
    rows = _shuffled(offered, seed, max_images)
    rows = rows[: sum(portion_sizes(len(rows), fpr, shape).values())]
    sample = _checked_sample(classifier, offered, rows, insist)
    detector.check(classifier, sample.pixels)
    images = first_sightings(offered.take(classifier, rows), set())
    portions = divide(images, sizes := portion_sizes(len(images), fpr, shape))
    log.info("Fitting %s on %d images.", detector_name(type(detector)), sizes["fit"])
    data = FitData(portions["reference"], portions["fit"], (), key, seed)
    fitted = fit_detector(detector, classifier, data, attacks)
    log.info("Calibrating on %d images.", sizes["calibration"])
    defence = Defence.calibrated(fitted, portions["calibration"], key, fpr)
    used = DataUsed(offered.count, len(rows) - len(images), sizes, offered.labelled, insist)
    contents = tried_contents(defence, data, portions["held_out"], offered.preprocessing, used)
    return replace(contents, class_names=offered.class_names and list(offered.class_names))


def tried_contents(
    defence: Defence,
    data: FitData,
    held_out: ImageSet,
    preprocessing: Preprocessing,
    used: DataUsed,
) -> Contents:
    log.info("Trying the guard on %d held-out images.", len(held_out))
    fitted, classifier = defence.detector, defence.detector.classifier
    if under("references", fitted.state):
        references = References.from_state(fitted.state)
    else:
        references = References.choose(classifier, data.reference, SHOWN_REFERENCES, data.cache)
    return Contents(
        detector=detector_name(type(fitted)),
        settings=fitted.settings,
        state=fitted.state,
        key=data.key,
        calibration=defence.calibration,
        references=references,
        used=torch.cat([image_hashes(s.pixels) for s in (data.reference, data.clean, held_out)]),
        classifier=ClassifierRecord.of(classifier, references),
        preprocessing=preprocessing,
        class_names=None,
        data=used,
        trials=run_trials(fitted, held_out, data.key, data.seed),
        remarks=fitted.remarks,
    )


def recalibrated(
    contents: Contents,
    detector: Detector,
    offered: Offered,
    fpr: float,
    max_images: int | None,
    insist: bool,
) -> Contents:
    classifier, needed = detector.classifier, images_needed(fpr)
    rows = _shuffled(offered, derive_seed(contents.key, "calibrate"), max_images)
    too_few = f"A false-alarm rate of {fpr:g} needs at least {needed} calibration images"
    require(len(rows) >= needed, f"{too_few}, and there are {len(rows)}.")
    _checked_sample(classifier, offered, rows, insist)
    # Labels play no further part, and need not be predicted.
    seen, parts = set(contents.used.tolist()), []
    chunks = rows.split(4 * batch_size_for(offered.preprocessing.shape))
    for chunk in tqdm(chunks, "calibrating", leave=False, disable=None):
        images = first_sightings(offered.take(classifier, chunk, predict=False), seen)
        parts.append(score_set(detector, images, contents.key))
    scored = Scored(torch.cat([p.scores for p in parts]), torch.cat([p.ties for p in parts]))
    left_out = len(rows) - len(scored)
    require(
        len(scored) >= needed,
        f"{too_few}, and there are {len(scored)}: another {left_out} are unreadable, repeated, "
        "or were used in fitting the guard.",
    )
    insisted = insist or contents.data.insisted
    data = replace(contents.data, recalibrated=len(scored), left_out=left_out, insisted=insisted)
    return replace(contents, calibration=Calibration(scored, fpr), data=data)


def _checked_sample(
    classifier: Classifier, offered: Offered, rows: Tensor, insist: bool
) -> ImageSet:
    sample = offered.take(classifier, rows[:SAMPLE], predict=False)
    require(len(sample) > 1, "Hardly any of the images can be read.")
    if not insist:
        check_sample(classifier, sample, offered.labelled)
    return sample


def _shuffled(offered: Offered, seed: int, max_images: int | None) -> Tensor:
    require_count("max_images", 1 if max_images is None else max_images)
    return torch.randperm(offered.count, generator=torch.Generator().manual_seed(seed))[:max_images]
