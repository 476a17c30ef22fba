"""Merging a traced graph's steps, so that fewer of them pass over each feature map."""

from collections import Counter
from dataclasses import replace

from exaid_agd.classifier.conv_step import Conv
from exaid_agd.classifier.graph import Node
from exaid_agd.classifier.linear_steps import Affine, Sum


def fold(nodes: dict[int, Node], outputs: dict[str, int]) -> dict[int, Node]:
    """Drop unused nodes, and merge affine steps and sums into a step that feeds nothing else."""
    uses = Counter(outputs.values())
    for index in reversed(nodes):
        if uses[index]:
            uses.update(nodes[index].inputs)
    folded: dict[int, Node] = {}
    for index, node in nodes.items():
        if not uses[index]:
            continue
        for place, source in enumerate(node.inputs):
            alone = uses[source] == 1 and source in folded
            if alone and (merged := _merged(folded[source], node, place, folded)):
                del folded[source]
                node = merged
                break
        folded[index] = node
    return folded


def _merged(first: Node, second: Node, place: int, nodes: dict[int, Node]) -> Node | None:
    """One node for `second` and for `first`, its input at `place`, if there is one."""
    if first.shape != second.shape or len(first.inputs) > 1:
        return None
    if isinstance(after := second.step, Affine):
        if isinstance(first.step, Affine) or (
            isinstance(first.step, Conv) and after.is_per_channel
        ):
            return replace(first, step=first.step.then(after))
    elif isinstance(after, Sum) and after.weight == 1 and isinstance(first.step, Conv):
        shortcut = second.inputs[1 - place]
        if shortcut in nodes and nodes[shortcut].shape == first.shape:
            return replace(first, inputs=(*first.inputs, shortcut))
    return None
