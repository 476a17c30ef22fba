"""The float32 pass over a set of images, which every detector shares."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor

from exaid_agd.classifier.classifier import Classifier, Observed
from exaid_agd.data.cache import Arrays, Cache, no_cache
from exaid_agd.data.images import ImageSet
from exaid_agd.data.progress import batches_with_progress


def outputs_of(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> Arrays:
    """The set's "logits" and "embedding", on the CPU, and the "seconds" that they took."""

    def compute() -> Arrays:
        start = time.perf_counter()
        logits, embeddings = [], []
        for _, batch in batches_with_progress(images, "classifying"):
            observed = classifier.observe(batch.pixels)
            logits.append(observed.logits.cpu())
            embeddings.append(observed.embedding.cpu())
        seconds = torch.tensor(time.perf_counter() - start)
        return {"logits": torch.cat(logits), "embedding": torch.cat(embeddings), "seconds": seconds}

    return cache("outputs", {"images": images.fingerprint}, compute)


def predictions_of(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> Tensor:
    return outputs_of(classifier, images, cache)["logits"].argmax(1)


def is_correct(classifier: Classifier, images: ImageSet, cache: Cache = no_cache) -> Tensor:
    return predictions_of(classifier, images, cache) == images.labels


def observed_batches(
    classifier: Classifier, images: ImageSet, outputs: Arrays, task: str
) -> Iterator[tuple[slice, Observed]]:
    for rows, batch in batches_with_progress(images, task):
        logits, embedding = (
            outputs[n][rows].to(classifier.device) for n in ("logits", "embedding")
        )
        yield rows, Observed(classifier.prepare(batch.pixels), logits, embedding)
