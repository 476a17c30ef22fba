"""Image folders, as users have them."""

from PIL import Image


def write_folder(folder, images, flat=False, names=None):
    for row, (pixels, label) in enumerate(zip(images.pixels, images.labels.tolist(), strict=True)):
        place = folder if flat else folder / (names[label] if names else str(label))
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(place / f"{row:05}.png")
    return folder
