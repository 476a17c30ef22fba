"""DeepSHAP (Lundberg and Lee, 2017): DeepLIFT's rescale rule, averaged over a background.

Each map sums to f_c(x) - mean f_c(background).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from exaid_agd.classifier import Classifier
from exaid_agd.classifier.checks import Images
from exaid_agd.classifier.engines import AutogradEngine, GraphEngine
from exaid_agd.classifier.graph import Tape
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.nonlinear_steps import NonlinearStep, Tensors
from exaid_agd.data.images import to_float
from exaid_agd.errors import InputError
from exaid_agd.explain.explainer import Explainer

BACKGROUND_BYTES = 2**31


class UnsupportedOperation(InputError):
    """The network has an operation for which DeepSHAP has no rule."""


@dataclass(frozen=True)
class _Endpoints:
    """Images, with what each nonlinear step needs of them."""

    images: Tensor
    tape: Tape

    def __len__(self) -> int:
        return len(self.images)

    def split(self, size: int) -> Iterator["_Endpoints"]:
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            tape: Tape = {index: [t[rows] for t in parts] for index, parts in self.tape.items()}
            yield _Endpoints(self.images[rows], tape)

    @property
    def nbytes(self) -> int:
        return self.images.nbytes + sum(t.nbytes for parts in self.tape.values() for t in parts)


class DeepShap(Explainer):
    """Keeps the background's activations if they fit in `memory` bytes. A larger background is
    worked through in blocks of that size, each computed once per call."""

    engine: GraphEngine

    def __init__(
        self, classifier: Classifier, background: Images, memory: int = BACKGROUND_BYTES
    ) -> None:
        super().__init__(classifier, background)
        if isinstance(self.engine, AutogradEngine):
            raise UnsupportedOperation(
                f"DeepSHAP has no rule for this in the model: {self.engine.reason}. "
                "Use gradient_shap, integrated_gradients or input_x_gradient."
            )
        with own_numerics(classifier.device):
            first = self._endpoints(self.background[: self.engine.rows])
            self._block_size = max(1, memory * len(first) // first.nbytes)
            self._kept: list[_Endpoints] = []
            if len(self.background) <= self._block_size:
                self._kept = [first, *self._block(self.background[len(first) :])]

    def _explain(self, images: Tensor, classes: Tensor) -> Tensor:
        maps = images.new_zeros(*classes.shape, *images.shape[1:])
        for pixels in self.background.split(self._block_size):
            self._add_block(maps, images, classes, self._kept or self._block(pixels))
        return maps.div_(len(self.background))

    def _add_block(
        self, maps: Tensor, images: Tensor, classes: Tensor, block: list[_Endpoints]
    ) -> None:
        # A chunk fills with classes first, since they share their slopes, then with backgrounds.
        rows = self.engine.rows
        class_rows = min(classes.shape[1], rows)
        background_rows = min(len(block[0]), rows // class_rows)
        image_rows = rows // (class_rows * background_rows)
        backgrounds = [part for chunk in block for part in chunk.split(background_rows)]
        # The images' forward passes go in whole chunks, however few then meet a background.
        chunks = (self._endpoints(chunk) for chunk in images.split(rows))
        start = 0
        for queries in (part for chunk in chunks for part in chunk.split(image_rows)):
            here = slice(start, start := start + len(queries))
            for first in range(0, classes.shape[1], class_rows):
                these = slice(first, first + class_rows)
                for part in backgrounds:
                    maps[here, these] += self._contributions(queries, classes[here, these], part)

    def _contributions(self, queries: _Endpoints, classes: Tensor, part: _Endpoints) -> Tensor:
        """One backward pass per (class, image, background), summed over the backgrounds."""

        def pull(index: int, step: NonlinearStep, grad: Tensor) -> Tensors:
            return step.secant(grad, [t[:, None] for t in queries.tape[index]], part.tape[index])

        one_hot = F.one_hot(classes.T, self.engine.classes).float()
        weights = one_hot[:, :, None].expand(-1, -1, len(part), -1)
        slopes = self.engine.graph.backward({"logits": weights}, self.engine.dtype, pull)
        return (slopes * (queries.images[:, None] - part.images)).sum(2).transpose(0, 1)

    def _block(self, pixels: Tensor) -> list[_Endpoints]:
        return [self._endpoints(chunk) for chunk in pixels.split(self.engine.rows) if len(chunk)]

    def _endpoints(self, pixels: Tensor) -> _Endpoints:
        images = to_float(pixels.to(self.classifier.device))
        return _Endpoints(images, self.engine.graph.endpoints(images, self.engine.dtype))
