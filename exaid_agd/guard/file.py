"""A guard on disk: one safetensors file, with JSON in its metadata."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from exaid_agd.atomic import atomic_path
from exaid_agd.data.cache import Arrays, nested, under
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.images import digest
from exaid_agd.detectors.tools.references import References
from exaid_agd.errors import InputError, require
from exaid_agd.guard.calibration import Calibration, Scored
from exaid_agd.guard.contents import ClassifierRecord, Contents, DataUsed
from exaid_agd.guard.trials import Trials

FORMAT = 1
FORMAT_KEY = "exaid_agd_guard"
OWNER_ONLY = 0o600


def write_guard(contents: Contents, path: Path) -> None:
    require(not path.is_dir(), f"{path} is a folder. Give the guard a file name.")
    trials = contents.trials
    scored = [
        contents.calibration.clean,
        trials.clean,
        *trials.corrupted.values(),
        *trials.attacked.values(),
    ]
    arrays = nested("detector", contents.state) | {"used": contents.used, "labels": trials.labels}
    if not under("references", contents.state):
        arrays |= contents.references.state
    for index, each in enumerate(scored):
        arrays |= nested(f"scored.{index}", vars(each))
    # safetensors refuses tensors that share memory.
    arrays = {name: array.detach().cpu().contiguous().clone() for name, array in arrays.items()}
    header = json.dumps(
        {
            "detector": contents.detector,
            "settings": contents.settings,
            "key": contents.key.hex(),
            "fpr": contents.calibration.fpr,
            "classifier": asdict(contents.classifier),
            "preprocessing": asdict(contents.preprocessing),
            "class_names": contents.class_names,
            "data": asdict(contents.data),
            "corrupted": list(trials.corrupted),
            "attacked": list(trials.attacked),
            "accuracy": trials.accuracy,
            "milliseconds": trials.milliseconds,
            "remarks": contents.remarks,
        }
    )
    metadata = {FORMAT_KEY: str(FORMAT), "header": header, "checksum": _checksum(header, arrays)}
    with atomic_path(path.resolve(), OWNER_ONLY) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def is_guard(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return FORMAT_KEY in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def read_guard(path: Path) -> Contents:
    require(path.is_file(), f"There is no guard file at {path}.")
    try:
        # Read, not mapped: a later change to the file must not reach a running guard.
        with safe_open(path, "pt", backend="pread") as file:
            metadata = file.metadata() or {}
            require(FORMAT_KEY in metadata, f"{path} is not a guard file.")
            require(
                int(metadata[FORMAT_KEY]) <= FORMAT,
                f"{path} has format version {metadata[FORMAT_KEY]}, which is newer than this "
                f"release's {FORMAT}. Upgrade exaid_agd.",
            )
            arrays = file.get_tensors()
        require(
            metadata["checksum"] == _checksum(metadata["header"], arrays),
            f"{path} is damaged: its checksum does not match.",
        )
        return _contents(json.loads(metadata["header"]), arrays)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a guard file ({error}).") from error


def _checksum(header: str, arrays: Arrays) -> str:
    names = sorted(arrays)
    parts = json.dumps([header, names, digest(arrays[name] for name in names)])
    return hashlib.sha256(parts.encode()).hexdigest()


def _contents(header: dict[str, Any], arrays: Arrays) -> Contents:
    count = 2 + len(header["corrupted"]) + len(header["attacked"])
    scored = (Scored(**under(f"scored.{index}", arrays)) for index in range(count))
    calibration = Calibration(next(scored), header["fpr"])
    trials = Trials(
        clean=next(scored),
        labels=arrays["labels"],
        corrupted={name: next(scored) for name in header["corrupted"]},
        attacked={name: next(scored) for name in header["attacked"]},
        accuracy=header["accuracy"],
        milliseconds=header["milliseconds"],
    )
    state = under("detector", arrays)
    return Contents(
        detector=header["detector"],
        settings=header["settings"],
        state=state,
        key=bytes.fromhex(header["key"]),
        calibration=calibration,
        references=References.from_state(state | arrays),
        used=arrays["used"],
        classifier=ClassifierRecord(**header["classifier"]),
        preprocessing=Preprocessing(**header["preprocessing"]),
        class_names=header["class_names"],
        data=DataUsed(**header["data"]),
        trials=trials,
        remarks=header["remarks"],
    )
