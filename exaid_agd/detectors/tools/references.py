"""Correctly classified reference images, searchable by embedding."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.observed import outputs_of
from exaid_agd.data.cache import Arrays, Cache, nested, under
from exaid_agd.data.images import ImageSet, digest
from exaid_agd.errors import TooFewReferences, require

USUAL_COUNT = 5000


def per_class(images: ImageSet) -> int:
    """On average, over the classes that have any."""
    return len(images) // len(images.labels.unique())


def require_per_class(images: ImageSet, least: int, what: str) -> None:
    if (found := per_class(images)) < least:
        raise TooFewReferences(
            f"{what} needs {least} reference images per class, and there are {found}."
        )


@dataclass(frozen=True, eq=False)
class References:
    pixels: Tensor
    classes: Tensor
    embedding: Tensor

    @classmethod
    def choose(
        cls, classifier: Classifier, images: ImageSet, most: int, cache: Cache
    ) -> "References":
        """The correctly classified among at most `most` images, drawn evenly from the classes."""
        order = images.labels.argsort(stable=True)
        ordered = images.labels[order]
        place_in_class = torch.arange(len(order)) - torch.searchsorted(ordered, ordered)
        if len(images) > most:
            images = images[order[place_in_class.argsort(stable=True)[:most]]]
        outputs = outputs_of(classifier, images, cache)
        correct = outputs["logits"].argmax(1) == images.labels
        require(correct.any(), "The classifier gets every reference image wrong.")
        kept = images[correct]
        return cls(kept.pixels, kept.labels, outputs["embedding"][correct])

    @classmethod
    def from_state(cls, state: Arrays) -> "References":
        return cls(**under("references", state))

    @property
    def state(self) -> Arrays:
        fields = {"pixels": self.pixels, "classes": self.classes, "embedding": self.embedding}
        return nested("references", fields)

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.pixels, self.classes])

    def nearest(self, observed: Observed) -> Tensor:
        """Each image's nearest reference of its predicted class, or of any if that has none."""
        predicted, embedding = observed.predicted.cpu(), observed.embedding.cpu()
        rows = torch.empty_like(predicted)
        for label in predicted.unique():
            members = (self.classes == label).nonzero()[:, 0]
            if not len(members):
                members = torch.arange(len(self.classes))
            # Float64 keeps the choice between close references the same in any batch.
            queries = embedding[predicted == label].double()
            distances = torch.cdist(queries, self.embedding[members].double())
            rows[predicted == label] = members[distances.argmin(1)]
        return rows
