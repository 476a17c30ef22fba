"""Recording a network as a graph, by watching the primitive operations of one pass.

At this level `nn.ReLU`, `F.relu` and `x.relu_()` are one operation, and Python checks on shapes
do no harm, both of which defeat a tracer that reads modules or source.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from exaid_agd.classifier.checks import agree
from exaid_agd.classifier.conv_step import Conv
from exaid_agd.classifier.folding import fold
from exaid_agd.classifier.graph import IMAGE, Graph, Node
from exaid_agd.classifier.layers import Layers
from exaid_agd.classifier.linear_steps import Dense
from exaid_agd.classifier.translate import Value, translate

OPAQUE = -1  # Depends on the image, through something that has no rule.
READS_INTO_PYTHON = {
    *("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__"),
    *("__contains__", "equal", "allclose", "is_nonzero"),
}


class Untraceable(Exception):
    """The message says what in the network has no rule."""

    def __init__(self, reason: str, one_at_a_time: bool = False) -> None:
        super().__init__(reason)
        self.one_at_a_time = one_at_a_time


class _Recorder(TorchDispatchMode):
    def __init__(self, probe: Tensor) -> None:
        super().__init__()
        self.batch = len(probe)
        self.nodes: dict[int, Node] = {}
        self.unruled: list[str] = []
        self.reads_values = False
        # The tensor is kept beside its node so that its id cannot be reused.
        self.tracked: dict[int, tuple[Tensor, int]] = {id(probe): (probe, IMAGE)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Saves importing the compiler, which takes a second.

    def node_of(self, tensor: Tensor) -> int | None:
        return self.tracked[id(tensor)][1] if id(tensor) in self.tracked else None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        marked = tree_map_only(Tensor, self._mark, (args, kwargs))
        inputs = [leaf.node for leaf in tree_leaves(marked) if isinstance(leaf, Value)]
        result = func(*args, **kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if not inputs or not outputs:
            return result
        if func._schema.is_mutable:
            self._forget_aliases(outputs[0], str(func), into_constant=marked[0][0] is args[0])
        for extra in outputs[1:]:  # Pooling indices and the like.
            self.tracked[id(extra)] = (extra, OPAQUE)
        self.tracked[id(outputs[0])] = (outputs[0], self._add(func, marked, inputs, outputs[0]))
        return result

    def _mark(self, tensor: Tensor) -> Tensor | Value:
        node = self.node_of(tensor)
        return tensor if node is None else Value(node, tensor.shape)

    def _add(self, func: Any, marked: Any, inputs: list[int], output: Tensor) -> int:
        per_image = output.dtype == torch.float32 and output.shape[:1] == (self.batch,)
        step = translate(func, marked[0], marked[1], output) if per_image else None
        if step is None:
            self.unruled.append(str(func))
        if step is None or OPAQUE in inputs:
            return OPAQUE
        if isinstance(step, Value):
            return step.node
        self.nodes[len(self.nodes) + 1] = Node(step, tuple(inputs), output.shape[1:])
        return len(self.nodes)

    def _forget_aliases(self, written: Tensor, operation: str, into_constant: bool) -> None:
        """An in-place write also changes every other view of the same memory."""
        if into_constant:
            self.unruled.append(operation)
        memory = written.untyped_storage().data_ptr()
        for key, (tensor, _) in self.tracked.items():
            if tensor is not written and tensor.untyped_storage().data_ptr() == memory:
                self.tracked[key] = (tensor, OPAQUE)


class _ReadWatcher(TorchFunctionMode):
    """Notices pixels' values reaching Python, where a branch would differ between images."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        reads = getattr(func, "__name__", "") in READS_INTO_PYTHON
        if reads and any(self.recorder.node_of(argument) is not None for argument in args):
            self.recorder.reads_values = True
        return func(*args, **(kwargs or {}))


def trace(model: nn.Module, layers: Layers, probe: Tensor, first_logits: Tensor) -> Graph:
    """`first_logits` are the model's for the probe's first image alone, and check the graph."""
    recorder = _Recorder(probe)
    outputs: dict[str, int] = {}

    def keep(layer: str, tensor: Tensor) -> None:
        node = recorder.node_of(tensor)
        outputs[layer] = OPAQUE if node is None else node

    with _ReadWatcher(recorder), recorder:
        logits = layers.read(model, probe, keep)
    if recorder.reads_values:
        raise Untraceable("control flow that depends on the image", one_at_a_time=True)
    if not agree(logits[:1], first_logits):
        raise Untraceable("a result that depends on the batch", one_at_a_time=True)
    if recorder.unruled or OPAQUE in outputs.values():
        names = ", ".join(dict.fromkeys(recorder.unruled))
        raise Untraceable(names or "an in-place write through a view")
    if layers.embedding is None:
        outputs["embedding"] = _input_of_head(recorder.nodes, outputs)
    graph = Graph(fold(recorder.nodes, outputs), outputs, probe.shape[1:])
    if not agree(graph.forward(probe[:1], torch.float32, ["logits"])["logits"], first_logits):
        raise Untraceable("a computation that the trace does not reproduce")
    return graph


def _input_of_head(nodes: dict[int, Node], outputs: dict[str, int]) -> int:
    """Hooks miss a head that is a function or TorchScript, and the graph does not."""
    index = outputs["logits"]
    while index != IMAGE and len((node := nodes[index]).inputs) == 1:
        index = node.inputs[0]
        if isinstance(node.step, Dense | Conv):
            return index
    return outputs["embedding"]
