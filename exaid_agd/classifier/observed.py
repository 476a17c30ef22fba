"""The passes over a set of images that every detector shares."""

import time
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from exaid_agd.classifier.classifier import Classifier, Observed
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.data.cache import Arrays, Cache, in_order, joined, no_cache, numbered
from exaid_agd.data.images import ImageSet, batch_size_for
from exaid_agd.data.progress import progress

BATCHES_PER_STAGE = 8


def _timed(images: ImageSet, task: str, compute: Callable[[slice], Arrays]) -> Arrays:
    """Each batch's arrays end to end, on the CPU, and the "seconds" that they took."""
    start = time.perf_counter()
    with progress(task, len(images)) as counted:
        whole = joined(len(images), batch_size_for(images.pixels.shape), counted(compute))
    return whole | {"seconds": torch.tensor(time.perf_counter() - start)}


def outputs_of(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> Arrays:
    """The set's float32 "logits", "embedding" and numbered "pooled" stages."""

    def observe(rows: slice) -> Arrays:
        seen = classifier.observe(images.pixels[rows])
        return {"logits": seen.logits, "embedding": seen.embedding} | numbered(
            "pooled", seen.pooled
        )

    inputs = {"images": images.fingerprint}
    return cache("outputs", inputs, lambda: _timed(images, "classifying", observe))


def pooled_of(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> list[Tensor]:
    """The stages' means alone, at the working precision: references need no float32 label."""
    stages = classifier.engine(images.pixels.shape).layers.pooled

    def read(rows: slice) -> Arrays:
        return numbered("pooled", classifier.pooled(images.pixels[rows], stages, exact=False))

    inputs = {"images": images.fingerprint}
    return in_order("pooled", cache("pooled", inputs, lambda: _timed(images, "pooling", read)))


def predictions_of(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> Tensor:
    return outputs_of(classifier, images, cache)["logits"].argmax(1)


def is_correct(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> Tensor:
    return predictions_of(classifier, images, cache) == images.labels


def features_of(
    classifier: Classifier,
    images: ImageSet,
    features: Callable[[Observed], Tensor],
    inputs: Mapping[str, object],
    cache: Cache = no_cache,
    outputs: Arrays | None = None,
) -> Arrays:
    """A set's "features", and their "seconds". `inputs` is all that the function depends on."""
    outputs = outputs or outputs_of(classifier, images, cache)
    columns = [outputs["logits"], outputs["embedding"], *in_order("pooled", outputs)]

    def stage(rows: slice) -> Arrays:
        part = images[rows]

        def batch(within: slice) -> Arrays:
            logits, embedding, *pooled = (c[rows][within].to(classifier.device) for c in columns)
            prepared = classifier.prepare(part.pixels[within])
            return {"features": features(Observed(prepared, logits, embedding, tuple(pooled)))}

        key = {**inputs, "images": images.fingerprint, "start": rows.start}
        return cache("features", key, lambda: _timed(part, "scoring", batch))

    with own_numerics(classifier.device), progress("features", len(images)) as counted:
        size = BATCHES_PER_STAGE * batch_size_for(images.pixels.shape)
        found = joined(len(images), size, counted(stage))
    return found | {"seconds": found["seconds"] + outputs["seconds"]}
