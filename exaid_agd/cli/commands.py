"""The `exaid-agd` commands for guards. Each returns its exit code."""

import logging
import os
import sys
from argparse import Namespace
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.hardware import best_device
from exaid_agd.cli.main import CLEAN, FLAGGED, NOT_JUDGED
from exaid_agd.cli.rows import RowPrinter
from exaid_agd.data.class_names import read_class_list
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.sources import class_folders, image_files
from exaid_agd.detectors import make_detector
from exaid_agd.errors import InputError, require
from exaid_agd.guard import Card, Guard, scanning
from exaid_agd.guard.calibration import Calibration, images_needed
from exaid_agd.guard.contents import Contents
from exaid_agd.guard.file import is_guard, read_guard, write_guard
from exaid_agd.guard.inputs import Size, preprocessing_for
from exaid_agd.guard.pictures import Illustrator
from exaid_agd.imports import names_code
from exaid_agd.models.spec import NamedModel, build_model

log = logging.getLogger(__name__)


def fit(options: Namespace) -> int:
    images_needed(options.fpr)
    _check_destination(options.out)
    detector = make_detector(options.detector)
    folders = class_folders(options.images, image_files(options.images)) or []
    classes = options.classes and read_class_list(options.classes)
    model = build_model(options.model, options.weights)
    if not classes and model.class_ids and folders and set(folders) <= set(model.class_ids):
        classes = model.class_ids
    mean, std = options.mean or model.mean or 0.0, options.std or model.std or 1.0
    classifier = Classifier(model.module.to(best_device()), mean, std, precision=options.precision)
    guard = Guard.fit(
        classifier,
        options.images,
        detector=detector,
        fpr=options.fpr,
        seed=options.seed,
        size=_input_size(options, model, classifier),
        classes=classes,
        max_images=options.max_images,
        insist=options.insist,
    )
    weights = options.weights and str(options.weights.absolute())
    record = replace(guard.contents.classifier, model=options.model, weights=weights)
    return _save(replace(guard.contents, classifier=record), options.out)


def scan(options: Namespace) -> int:
    with redirect_stdout(sys.stderr):  # The user's code may print.
        guard = _open(read_guard(options.guard), options)
    listing = scanning.list_files(options.paths)
    illustrator = options.pictures and Illustrator(guard, options.pictures)
    printer = RowPrinter(options.format)
    outcomes: Counter[int] = Counter()
    rows = scanning.scan(guard, listing)
    for row, pixels in tqdm(rows, total=len(listing), unit="file", leave=False, disable=None):
        printer.print(row)
        outcomes[NOT_JUDGED if row.error else FLAGGED if row.flagged else CLEAN] += 1
        if illustrator and row.flagged and pixels is not None:
            illustrator.draw(row.path, pixels)
    log.info(
        "%d clean, %d flagged, %d not judged; skipped %d other files. "
        "About %g%% of clean images are flagged by design.",
        *(outcomes[code] for code in (CLEAN, FLAGGED, NOT_JUDGED)),
        listing.skipped,
        100 * guard.fpr,
    )
    return max(outcomes)


def calibrate(options: Namespace) -> int:
    require(options.images or options.fpr is not None, "Give --images, --fpr or both.")
    contents = read_guard(options.guard)
    _check_destination(destination := options.out or options.guard)
    if not options.images:  # The stored scores suffice, so no classifier is needed.
        calibration = Calibration(contents.calibration.clean, options.fpr)
        return _save(replace(contents, calibration=calibration), destination)
    guard = _open(contents, options).calibrate(
        options.images,
        fpr=options.fpr,
        classes=options.classes and read_class_list(options.classes),
        max_images=options.max_images,
        insist=options.insist,
    )
    return _save(guard.contents, destination)


def card(options: Namespace) -> int:
    print(Card.of(read_guard(options.guard)))
    return CLEAN


def _input_size(options: Namespace, model: NamedModel, classifier: Classifier) -> Size:
    known: Preprocessing | None = model.preprocessing
    if options.size:
        sized = preprocessing_for(classifier, options.size)
        known = replace(known, height=sized.height, width=sized.width) if known else sized
    if options.crop is None:
        return known
    if known is None:
        raise InputError("--crop needs --size.")
    return replace(known, crop=options.crop)


def _check_destination(path: Path) -> None:
    """Before the long work, and so that a slip cannot overwrite the weights."""
    require(
        not path.exists() or is_guard(path) or (path.is_file() and not path.stat().st_size),
        f"{path} exists and is not a guard file. Choose another name.",
    )
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    require(folder.is_dir() and os.access(folder, os.W_OK), f"Cannot write in {folder}.")


def _save(contents: Contents, path: Path) -> int:
    write_guard(contents, path)
    print(Card.of(contents))
    log.info("Saved %s. Keep it private: it holds reference images and a secret key.", path)
    return CLEAN


def _open(contents: Contents, options: Namespace) -> Guard:
    record = contents.classifier
    if options.model is None:
        require(record.model, "The guard was fitted in Python. Name its classifier with --model.")
        require(
            not names_code(record.model or ""),
            f"The guard was fitted on {record.model!r}, and a file never causes an import. "
            "If you trust that code, name it again with --model.",
        )
    weights = options.weights or (record.weights and Path(record.weights)) or None
    require(
        options.weights or not weights or weights.is_file(),
        f"The guard's weights are no longer at {weights}. Say where they are with --weights.",
    )
    module = build_model(str(options.model or record.model), weights).module
    classifier = Classifier(
        module.to(best_device()),
        record.mean,
        record.std,
        precision=options.precision,
        embedding=record.embedding,
        stages=record.stages,
    )
    require(
        weights or classifier.fingerprint == record.fingerprint,
        "This is not the classifier that the guard was fitted on. Are its --weights missing?",
    )
    return Guard(contents, classifier, options.detector)
