"""Random shifts, crops and flips for a whole batch at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

SMALLEST_CROPPED_SIDE = 32  # A smaller image has nothing to spare.


def cropped_size(height: int, width: int) -> tuple[int, int]:
    if min(height, width) < SMALLEST_CROPPED_SIDE:
        return height, width
    return 3 * height // 4, 3 * width // 4


def augment(images: Tensor, shift: float, flip: bool, cropped: bool = False) -> Tensor:
    """Shift each image by up to `shift` of its shorter side, mirroring its edges, and flip half.

    If `cropped`, a random window of 3/4 the side takes the place of the shift.
    """
    count, _, height, width = images.shape
    if cropped and (size := cropped_size(height, width)) != (height, width):
        padded, (height, width) = images, size
    else:
        padded = F.pad(images, [int(shift * min(height, width))] * 4, mode="reflect")
    rows, columns = (
        torch.randint(whole - side + 1, (count, 1)) + torch.arange(side)
        for whole, side in zip(padded.shape[2:], (height, width), strict=True)
    )
    if flip:
        columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    batch = torch.arange(count)[:, None, None]
    # This indexing yields NHWC, which is the channels-last layout that convolutions want.
    return padded[batch, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
