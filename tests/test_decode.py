import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

from exaid_agd import InputError
from exaid_agd.data.decode import Preprocessing

RANDOM = np.random.default_rng(0)
RGB = Image.fromarray(RANDOM.integers(256, size=(6, 9, 3), dtype=np.uint8))
GREY, PALETTE = RGB.convert("L"), RGB.quantize(16)
ALPHA = Image.merge("RGBA", [*RGB.split(), GREY])
DEEP = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
ROTATED = Image.Exif()
ROTATED[0x0112] = 6


def encoded(image, form, **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return io.BytesIO(buffer.getvalue())


@pytest.mark.parametrize(
    ("image", "form", "options", "plain"),
    [
        (RGB, "BMP", {}, RGB),
        (RGB, "TIFF", {"compression": "tiff_lzw"}, RGB),
        (RGB, "WEBP", {"lossless": True}, RGB),
        (GREY, "PNG", {}, GREY),
        (GREY.convert("LA"), "PNG", {}, GREY),
        (GREY.convert("1"), "PNG", {}, GREY.convert("1")),
        (PALETTE, "PNG", {"transparency": bytes(range(16))}, PALETTE),
        (ALPHA, "PNG", {}, RGB),
        (RGB.convert("CMYK"), "TIFF", {}, RGB),
        (DEEP, "PNG", {}, GREY),
        (DEEP, "TIFF", {}, GREY),
        (Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF", {}, GREY),
        (RGB.rotate(90, expand=True), "PNG", {"exif": ROTATED}, RGB),
        (RGB.rotate(90, expand=True), "TIFF", {"exif": ROTATED}, RGB),
        (RGB.rotate(90, expand=True), "WEBP", {"exif": ROTATED, "lossless": True}, RGB),
    ],
)
@pytest.mark.parametrize("preprocessing", [Preprocessing(6, 9), Preprocessing(4, 4, 1, crop=0.9)])
def test_every_encoding_gives_a_plain_copys_pixels(image, form, options, plain, preprocessing):
    expected = preprocessing.load(encoded(plain.convert("RGB"), "PNG"))
    assert torch.equal(preprocessing.load(encoded(image, form, **options)), expected)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_is_turned_upright(mode):
    sideways = RGB.rotate(90, expand=True).convert(mode)
    file = encoded(sideways, "JPEG", exif=ROTATED, quality=100, subsampling=0)
    difference = Preprocessing(6, 9).load(file).permute(1, 2, 0).int() - torch.tensor(np.array(RGB))
    assert difference.abs().max() <= 4


@pytest.mark.parametrize("mode", ["center", "squash"])
def test_cropping_matches_timms(mode):
    from timm.data import create_transform

    photo = RGB.resize((450, 300), Image.Resampling.BICUBIC)
    peer = create_transform(
        224, crop_mode=mode, crop_pct=0.875, interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3
    )
    ours = Preprocessing(224, 224, 3, 0.875, "bicubic", mode == "squash").apply(photo) / 255
    assert (ours - peer(photo)).abs().mean() < 0.5 / 255


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: io.BytesIO(b""), "not a readable"),
        (lambda: encoded(RGB, "GIF"), "not a readable"),
        (lambda: io.BytesIO(encoded(RGB.resize((90, 90)), "PNG").getvalue()[:-400]), "truncated"),
        (lambda: io.BytesIO(encoded(RGB.resize((90, 90)), "JPEG").getvalue()[:-400]), "truncated"),
        (lambda: encoded(Image.new("1", (9000, 9000)), "PNG"), "too large"),
        (lambda: encoded(Image.new("1", (14000, 14000)), "PNG"), "too large"),
        (lambda: encoded(RGB, "TIFF", save_all=True, append_images=[RGB.copy()]), "2 frames"),
        (lambda: encoded(Image.new("F", (4, 4), float("nan")), "TIFF"), "NaN"),
    ],
)
def test_what_cannot_be_judged_is_an_error(make, cause, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As training code does.
    with pytest.raises(InputError, match=cause):
        Preprocessing(6, 9).load(make())
