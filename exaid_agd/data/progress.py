"""Progress bars, on standard error and only on a terminal."""

from collections.abc import Iterator

from tqdm import tqdm

from exaid_agd.data.images import ImageSet, batch_size_for


def batches_with_progress(
    images: ImageSet, task: str, size: int | None = None
) -> Iterator[tuple[slice, ImageSet]]:
    """Each batch, with the rows that it came from. An empty set has one empty batch."""
    size = size or batch_size_for(images.pixels.shape)
    with tqdm(total=len(images), desc=task, unit="image", leave=False, disable=None) as bar:
        for start in range(0, max(len(images), 1), size):
            rows = slice(start, start + size)
            yield rows, (batch := images[rows])
            bar.update(len(batch))
