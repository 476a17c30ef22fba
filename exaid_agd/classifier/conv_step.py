"""The graph's convolution, where nearly all of the time goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from exaid_agd.classifier.hardware import has_bfloat16
from exaid_agd.classifier.linear_steps import Affine, LinearStep, Shapes, channels_last

type Kernel = Callable[..., Tensor]  # Takes maps, and perhaps more to add to its result.
TINY_MAP = 4  # At 4x4, padding is 31% of a 3x3 convolution's products.
VOLUME_MIN_BATCH = 4
VOLUME_LAYOUT = torch.channels_last_3d
_ONEDNN = torch.ops.mkldnn


@dataclass
class Conv(LinearStep):
    """On a CPU, the weights are laid out for oneDNN once. F.conv2d does so on each call, which
    costs more than convolving a small batch. A second input is a shortcut, which is added to the
    result while that is still in registers."""

    weight: Tensor
    bias: Tensor | None
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    _weights: dict[tuple[object, ...], Tensor] = field(default_factory=dict, init=False)
    _transposes: dict[torch.dtype, Kernel] = field(default_factory=dict, init=False)

    def forward(self, *inputs: Tensor, rectify: bool = False) -> Tensor:
        bias = None if self.bias is None else self.bias.to(inputs[0])
        return self._convolve(*inputs, bias=bias, rectify=rectify)

    def difference(self, *changes: Tensor) -> Tensor:
        return self._convolve(*changes)

    def transpose(self, grad: Tensor, shapes: Shapes, *added: Tensor) -> Sequence[Tensor]:
        """`added` is a gradient that the first input has already, from another path."""
        if grad.dtype not in self._transposes:
            self._transposes[grad.dtype] = self._transposed_kernel(grad, shapes[0])
        return [self._transposes[grad.dtype](channels_last(grad), *added), grad][: len(shapes)]

    def then(self, after: Affine) -> "Conv":
        """This convolution with a per-channel affine step folded in."""
        scale, shift = after.scale.flatten(), after.shift.flatten()
        bias = self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias
        return replace(
            self, weight=self.weight * scale.view(-1, 1, 1, 1), bias=bias * scale + shift
        )

    def _convolve(
        self, *inputs: Tensor, bias: Tensor | None = None, rectify: bool = False
    ) -> Tensor:
        maps = [channels_last(each.to(inputs[0].dtype)) for each in inputs]
        if not _can_pack(maps[0]):
            shape = (self.stride, self.padding, self.dilation, self.groups)
            weight = self._laid_out(maps[0], channels_last)
            result = _plus(F.conv2d(maps[0], weight, bias, *shape), *maps[1:])
            return result.relu_() if rectify else result
        if self._is_mostly_edge(maps[0]):
            # oneDNN skips padding in every dimension but the last, so put the batch there.
            volumes = [
                m.permute(1, 2, 3, 0)[None].contiguous(memory_format=VOLUME_LAYOUT) for m in maps
            ]
            return channels_last(self._packed(volumes, bias, rectify)[0].permute(3, 0, 1, 2))
        return self._packed(maps, bias, rectify)

    def _is_mostly_edge(self, images: Tensor) -> bool:
        small = images.shape[3] <= TINY_MAP * self.stride[1] and self.padding[1] > 0
        return small and self.groups == 1 and len(images) >= VOLUME_MIN_BATCH

    def _packed(self, maps: list[Tensor], bias: Tensor | None, rectify: bool) -> Tensor:
        images = maps[0]
        extra = images.ndim - 4
        shape = (
            self.padding + [0] * extra,
            self.stride + [1] * extra,
            self.dilation + [1] * extra,
            self.groups,
        )

        def pack(weight: Tensor) -> Tensor:
            layout = VOLUME_LAYOUT if extra else torch.channels_last
            weight = (weight[..., None] if extra else weight).contiguous(memory_format=layout)
            packed: Tensor = _ONEDNN._reorder_convolution_weight(weight, *shape, list(images.shape))
            return packed

        arguments = (*maps, self._laid_out(images, pack), bias, *shape)
        fused = _ONEDNN._convolution_pointwise
        if len(maps) == 1:
            return fused.default(*arguments, "relu" if rectify else "none", [], "")
        return fused.binary(*arguments, "add", None, "relu" if rectify else None, [], None)

    def _laid_out(self, images: Tensor, lay_out: Kernel) -> Tensor:
        # oneDNN may want another layout for a single image, and converts between its own slowly.
        if (key := (images.dtype, images.ndim, len(images) == 1)) not in self._weights:
            self._weights[key] = lay_out(self.weight.to(images.dtype))
        return self._weights[key]

    def _transposed_kernel(self, grad: Tensor, source: torch.Size) -> Kernel:
        spans = [d * (k - 1) for d, k in zip(self.dilation, self.weight.shape[2:], strict=True)]
        margins = [span - pad for span, pad in zip(spans, self.padding, strict=True)]
        weight = self.weight.to(grad.dtype)
        if self.stride == [1, 1] and min(margins) >= 0:  # The transpose is itself a convolution.
            swapped = weight.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
            return replace(self, weight=swapped.flip(2, 3), padding=margins).difference
        if (self.stride, self.dilation, self.groups) == ([2, 2], [1, 1], 1) and source[0] <= 4:
            return _subpixel_transpose(weight, self.padding, source)
        sides = zip(source[1:], margins, self.padding, self.stride, strict=True)
        leftover = [(side + pad - margin - 1) % stride for side, margin, pad, stride in sides]
        return self._strided_transpose(channels_last(weight), leftover, grad)

    def _strided_transpose(self, weight: Tensor, leftover: list[int], like: Tensor) -> Kernel:
        if not _can_pack(like):
            shape = (self.stride, self.padding, leftover, self.groups, self.dilation)
            return lambda g, *added: _plus(F.conv_transpose2d(g, weight, None, *shape), *added)
        order = (self.padding, leftover, self.stride, self.dilation, self.groups)
        packed = _ONEDNN._reorder_convolution_transpose_weight(weight, *order, list(like.shape))
        transpose = _ONEDNN._convolution_transpose_pointwise.default
        return lambda g, *added: _plus(transpose(g, packed, None, *order, "none", [], ""), *added)


def _subpixel_transpose(weight: Tensor, padding: list[int], source: torch.Size) -> Kernel:
    """A strided stem's transpose has three outputs, which leave vector registers mostly empty.
    Computing the four pixels of each 2x2 block as channels fills them."""
    even = F.pad(weight, [0, weight.shape[3] % 2, 0, weight.shape[2] % 2])
    phases = F.pixel_unshuffle(even, 2).transpose(0, 1).flip(2, 3)
    conv = Conv(phases, None, [1, 1], [side - 1 for side in phases.shape[2:]], [1, 1], 1)
    top, left = padding

    def kernel(grad: Tensor, *added: Tensor) -> Tensor:
        padded = F.pixel_shuffle(conv.difference(grad), 2)
        bottom, right = top + source[1] - padded.shape[2], left + source[2] - padded.shape[3]
        return _plus(F.pad(padded, [-left, right, -top, bottom]), *added)

    return kernel


def _plus(fresh: Tensor, added: Tensor | None = None) -> Tensor:
    return fresh if added is None else fresh.add_(added)


def _can_pack(like: Tensor) -> bool:
    if like.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return like.dtype == torch.float32 or has_bfloat16(like.device)
