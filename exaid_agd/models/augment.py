"""Random shifts and flips for a whole batch at once."""

import torch
import torch.nn.functional as F
from torch import Tensor


def augment(images: Tensor, shift: float, flip: bool) -> Tensor:
    """Shift each image by up to `shift` of its shorter side, mirroring its edges, and flip half."""
    count, _, height, width = images.shape
    reach = int(shift * min(height, width))
    padded = F.pad(images, [reach] * 4, mode="reflect")
    top, left = torch.randint(2 * reach + 1, (2, count, 1))
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if flip:
        columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    batch = torch.arange(count)[:, None, None]
    # This indexing yields NHWC, which is the channels-last layout that convolutions want.
    return padded[batch, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
