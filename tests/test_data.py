import io
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from exaid_agd import InputError
from exaid_agd.data import spill
from exaid_agd.data.class_names import map_folders, read_class_list
from exaid_agd.data.datasets import Dataset, load_dataset
from exaid_agd.data.decode import Preprocessing
from exaid_agd.data.images import image_hashes
from exaid_agd.data.sources import Source, class_folders, image_files
from exaid_agd.data.splits import split_rows
from tests.folders import write_folder

GREY = Preprocessing(8, 8, 1)


def everything(dataset):
    return dataset.source.take(torch.arange(len(dataset.source)))


def labelled_hashes(images):
    return sorted(zip(image_hashes(images.pixels).tolist(), images.labels.tolist(), strict=True))


@given(st.integers(40, 5000), st.booleans(), st.booleans())
def test_splits_use_every_row_once(count, has_test_part, pinned):
    pins = {"train": [3, count // 3]} if pinned else {}
    test_start = 4 * count // 5 if has_test_part else None
    splits = split_rows(torch.arange(count) % 10, test_start, pins)
    assert torch.cat(list(splits.values())).sort().values.tolist() == list(range(count))
    assert all(len(rows) for rows in splits.values())
    assert not pinned or splits["train"].tolist() == list(range(3, count // 3))
    assert not has_test_part or splits["test"].tolist() == list(range(test_start, count))


@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ({"train": [0, 50], "test": [49, 60]}, "overlap"),
        ({"train": [0, 101]}, "has 100"),
        ({"train": [0, 100]}, "No rows are left"),
        ({"validation": [0, 5]}, "Valid values"),
    ],
)
def test_bad_pins_are_named(pins, cause):
    with pytest.raises(InputError, match=cause):
        split_rows(torch.arange(100) % 10, None, pins)


@pytest.mark.parametrize("pins", [{}, {"train": [0, 0], "test": [1000, 2000]}])
def test_rows_that_are_sorted_by_class_are_mixed(pins):
    labels = (torch.arange(1000) // 200).repeat(2)
    for name, rows in split_rows(labels, 1000, pins).items():
        assert name in pins or len(labels[rows[:50]].unique()) == 5
        assert name != "test" or (rows.min() >= 1000 and len(labels[rows[:50]].unique()) == 5)


def test_class_folders_with_stray_files(digits, tmp_path):
    write_folder(tmp_path / "train", digits[:60])
    write_folder(tmp_path / "val", digits[60:90])
    for stray in ("README", ".DS_Store", "3/._00001.png", "3/.ipynb_checkpoints/a.png"):
        (path := tmp_path / "train" / stray).parent.mkdir(exist_ok=True)
        path.write_text("not an image")
    (first := min(tmp_path.glob("train/3/0*.png"))).rename(first.with_name("é 1.PNG"))
    (tmp_path / "train/3/loop").symlink_to(tmp_path / "train")
    dataset = load_dataset("folder", tmp_path, GREY, tmp_path)
    assert dataset.test_start == 60
    assert labelled_hashes(everything(dataset)) == labelled_hashes(digits[:90])


def test_loose_images_beside_class_folders_are_named(digits, tmp_path):
    write_folder(write_folder(tmp_path, digits[:5]), digits[:1], flat=True)
    with pytest.raises(InputError, match="mixes class folders with loose images"):
        class_folders(tmp_path, image_files(tmp_path))


def test_parquet(digits, tmp_path):
    for part, images in (("train", digits[:20]), ("test", digits[20:30])):
        cells = []
        for pixels in images.pixels:
            Image.fromarray(pixels[0].numpy()).save(buffer := io.BytesIO(), "PNG")
            cells.append({"bytes": buffer.getvalue(), "path": "x.png"})
        table = pa.table({"img": cells, "label": images.labels.numpy()})
        pq.write_table(table, tmp_path / f"{part}-00000.parquet")
    dataset = load_dataset("cifar10", tmp_path, GREY, tmp_path)
    assert (dataset.test_start, everything(dataset).fingerprint) == (20, digits[:30].fingerprint)
    assert dataset.class_names[3] == "cat"
    rows = torch.tensor([25, 3, 21, 0])
    assert dataset.source.take(rows).fingerprint == digits[rows].fingerprint


def test_parquet_rows_are_found_across_files_and_groups(digits, tmp_path):
    cells = []
    for pixels in digits.pixels[:400]:
        Image.fromarray(pixels[0].numpy()).save(buffer := io.BytesIO(), "PNG")
        cells.append({"bytes": buffer.getvalue()})
    cells[7] = {"bytes": b"never asked for"}
    table = pa.table({"image": cells, "label": digits.labels[:400].numpy()})
    for part in (0, 1):
        pq.write_table(table.slice(200 * part, 200), tmp_path / f"train-{part}.parquet", 150)
    source = load_dataset("folder", tmp_path, GREY, tmp_path).source
    rows = torch.tensor([399, 0, 64, 149, 150, 200, 63, 64, 351])
    assert source.take(rows).fingerprint == digits[rows].fingerprint


def test_imagenet_folders_keep_the_models_class_numbers(digits, tmp_path):
    for name in ("n01443537", "n15075141"):  # The second class, and the last.
        write_folder(tmp_path / name, digits[:2], flat=True)
    dataset = load_dataset("imagenet", tmp_path, GREY, tmp_path)
    assert dataset.source.labels.tolist() == [1, 1, 999, 999]
    assert (dataset.class_names[1], dataset.class_names[999]) == ("goldfish", "toilet tissue")


def test_a_torchvision_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.SVHN, "_check_integrity", lambda self: True)
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3, 4), dtype=np.uint8)
    for part in ("train", "test"):
        scipy.io.savemat(tmp_path / f"{part}_32x32.mat", {"X": pixels, "y": [[1], [10], [2], [9]]})
    images = everything(load_dataset("svhn", tmp_path, Preprocessing(32, 32), tmp_path))
    assert images.labels.tolist() == [1, 0, 2, 9] * 2
    assert np.array_equal(images.pixels[4:].permute(2, 3, 1, 0), pixels)


def test_a_failed_download_says_how_to_use_a_local_copy(tmp_path, monkeypatch):
    def unreachable(self):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.datasets.CIFAR10, "download", unreachable)
    with pytest.raises(InputError, match=r"no route.*dataset\.path="):
        load_dataset("cifar10", None, Preprocessing(32, 32), tmp_path)


@pytest.mark.parametrize(
    ("folders", "classes", "names", "expected"),
    [
        (["dog", "cat"], 2, None, {"cat": 0, "dog": 1}),
        (["7", "283"], 1000, None, {"7": 7, "283": 283}),
        (["1", "2", "3"], 3, None, {"1": 0, "2": 1, "3": 2}),
        (["dog"], 3, ["dog", "cat", "eel"], {"dog": 0}),
        ([nfd := unicodedata.normalize("NFD", "é")], 2, ["a", "é"], {nfd: 1}),
    ],
)
def test_folders_map_to_outputs(folders, classes, names, expected):
    assert map_folders(folders, classes, names) == expected


@pytest.mark.parametrize(
    ("folders", "classes", "names", "cause"),
    [
        (list(map(str, range(12))), 12, None, "ambiguous"),
        (["cat", "dog"], 10, None, "cannot be told"),
        (["cat"], 2, ["dog", "eel"], "not in the class list"),
        (["crane"], 2, ["crane", "crane"], "more than once"),
        (["cat"], 3, ["cat", "dog"], "2 names"),
    ],
)
def test_an_unclear_mapping_is_not_guessed(folders, classes, names, cause):
    with pytest.raises(InputError, match=cause):
        map_folders(folders, classes, names)


def test_a_class_list_saved_on_windows(tmp_path):
    (path := tmp_path / "classes.txt").write_bytes("café \r\ndog\r\n\r\n".encode("utf-8-sig"))
    assert read_class_list(path) == ["café", "dog"]


def test_large_sets_lie_in_files_and_hold_the_same_images(digits, monkeypatch):
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 100)
    halves = (Source.of(part.pixels, part.labels) for part in (digits[:900], digits[900:]))
    rows, mask = torch.tensor([1000, 3, 1400, 3, 900]), digits.labels == 4
    found = [Dataset.of(*halves).source.take(rows), digits[rows], digits[mask]]
    for images, index in zip(found, (rows, rows, mask), strict=True):
        assert torch.equal(images.pixels, digits.pixels[index])
        assert not images.pixels.untyped_storage().resizable()  # Torch's own memory would be.
    with pytest.raises(OSError, match="no room for"):
        spill.empty((2**50,), torch.uint8)
