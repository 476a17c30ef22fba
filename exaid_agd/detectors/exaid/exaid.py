"""Algorithm 1 of the EXAID paper, its two variants, and the control without explanations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from exaid_agd.attacks import FGSM, Attack
from exaid_agd.classifier import Classifier, Observed
from exaid_agd.classifier.observed import predictions_of
from exaid_agd.data.cache import Arrays, Cache, joined, under
from exaid_agd.data.images import ImageSet, batch_size_for, digest
from exaid_agd.data.progress import progress
from exaid_agd.detectors.detector import FeatureDetector, FitData
from exaid_agd.detectors.exaid.examples import Examples, correct_examples, wrong_examples
from exaid_agd.detectors.exaid.heads import EvidenceHeads, MapHeads
from exaid_agd.detectors.exaid.opinion import Opinion, trained_opinion
from exaid_agd.detectors.tools.filters import with_gradient_of
from exaid_agd.errors import NotEvaluated, require, require_choice, require_count
from exaid_agd.explain import EXPLAINERS, Explainer, best_explainer
from exaid_agd.seeding import seeded

FAMILIAR_ATTACK = FGSM(epsilon=0.1)
MOST_MAP_BYTES = 8e9


@dataclass(kw_only=True, eq=False)
class ExaidUnknown(FeatureDetector):
    """The predicted class's head judges the image and its explanation. It has seen no attack."""

    smooth = True

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"heads": "maps", "other_classes": "all", "background": 100, "epochs": 10}
    }

    heads: str = "evidence"  # Or "maps": the paper's network, on the image and the signed map.
    explainer: str = "auto"  # DeepSHAP, or GradientShap where that has no rule.
    with_image: bool = True  # Whether "maps" heads see the image beside its explanation.
    background: int = 4
    other_classes: int | str = 1  # Other-class negatives per image: a count, or "all".
    wrong_negatives: bool = True
    adversarial_negatives: bool = False
    epochs: int = 6
    trunk_steps: int = 5400

    def __post_init__(self) -> None:
        require_choice("heads", self.heads, ("evidence", "maps"))
        require_choice("explainer", self.explainer, ("auto", *EXPLAINERS, "none"))
        for name in ("background", "epochs", "trunk_steps"):
            require_count(name, getattr(self, name))
        for name in ("with_image", "wrong_negatives", "adversarial_negatives"):
            require_choice(f"value for {name}", getattr(self, name), (True, False))
        require(
            self.with_image or (self.heads == "maps" and self.explainer != "none"),
            'Only "maps" heads with an explainer can do without the image.',
        )
        if self.other_classes != "all":
            require_count('other_classes, unless "all",', self.other_classes, least=0)

    @property
    def own_attacks(self) -> Sequence[Attack]:
        return [FAMILIAR_ATTACK] if self.adversarial_negatives else []

    def check(self, classifier: Classifier, images: Tensor) -> None:
        self._make_explainer(classifier, images[:1])

    def learn(self, classifier: Classifier, data: FitData) -> Arrays:
        from exaid_agd.detectors.exaid.training import train_heads

        self._check_size(classifier, data.clean)
        state = {"background": data.sample(self.background).pixels}
        if self.heads == "evidence":
            state |= trained_opinion(classifier, data, self.trunk_steps)
        self.load(classifier, state)
        parts = [self._explained(*each, data.cache) for each in self._examples(data)]
        examples = {name: torch.cat([part.pop(name) for part in parts]) for name in list(parts[0])}
        with seeded(data.seed):
            return state | train_heads(self._new_heads(), examples, self.epochs, classifier.device)

    def unpack(self) -> None:
        background = self.state["background"]
        self._classes = self.classifier.engine(background.shape).classes
        self.explain = self._make_explainer(self.classifier, background)
        with seeded(0):  # Building a network draws from the caller's generator.
            if self.heads == "evidence":
                self.opinion = Opinion(background.shape[1], self._classes)
                self._restore(self.opinion, "opinion")
            if under("heads", self.state):
                self.network = self._restore(self._new_heads(), "heads")

    def features(self, observed: Observed) -> Tensor:
        """The predicted class, and then what its head sees."""
        classes = observed.predicted[:, None]
        return torch.cat([classes, self._inputs(observed.images, classes)[:, 0]], 1)

    def judge(self, features: Tensor) -> Tensor:
        batches = (batch.to(self.classifier.device) for batch in features.split(256))
        return -torch.cat([self.network(batch[:, 1:], batch[:, 0].long()) for batch in batches])

    def _shared_inputs(self) -> dict[str, object]:
        state = self.state_digest("background", "opinion")
        return {"exaid": [self.heads, self.explainer], "state": state}

    def _check_size(self, classifier: Classifier, clean: ImageSet) -> None:
        classes = classifier.engine(clean.pixels.shape).classes
        maps = classes if isinstance(self.other_classes, str) else 1 + self.other_classes
        if self.heads == "maps" and (size := 4 * maps * clean.pixels.numel()) > MOST_MAP_BYTES:
            raise NotEvaluated(
                f"{maps} maps for each of {len(clean)} images would take {size / 1e9:.0f} GB. "
                "Lower other_classes."
            )

    def _examples(self, data: FitData) -> list[tuple[ImageSet, Examples]]:
        def predicted(images: ImageSet) -> Tensor:
            return predictions_of(self.classifier, images, data.cache)

        others = self._classes if isinstance(self.other_classes, str) else self.other_classes
        clean = data.clean
        correct = correct_examples(predicted(clean), clean.labels, self._classes, others, data.seed)
        fooling = [*[clean] * self.wrong_negatives, *data.attacked]
        return [(clean, correct), *((s, wrong_examples(predicted(s), s.labels)) for s in fooling)]

    def _explained(self, images: ImageSet, examples: Examples, cache: Cache) -> Arrays:
        # Whole maps for every class of every image would not fit in memory as float32.
        dtype = torch.bfloat16 if self.heads == "maps" else torch.float32

        def stage(rows: slice) -> Arrays:
            batch, classes = images[examples.rows[rows]], examples.classes[rows]

            def compute() -> Arrays:
                prepared = self.classifier.prepare(batch.pixels)
                return {"inputs": self._inputs(prepared, classes.to(prepared.device)).to(dtype)}

            key = {**self.feature_inputs, "images": batch.fingerprint, "classes": digest([classes])}
            return cache("explanations", key, compute)

        with progress("explaining", count := len(examples.rows)) as counted:
            found = joined(count, batch_size_for(images.pixels.shape), counted(stage))
        labels = {"classes": examples.classes.flatten(), "positive": examples.positive.flatten()}
        return {"inputs": found["inputs"].flatten(0, 1)} | labels

    def _inputs(self, images: Tensor, classes: Tensor) -> Tensor:
        """What the heads of classes (N, K) see, as (N, K, width)."""
        maps = self.explain(images, classes) if self.explain else None
        if self.heads == "evidence":
            return self.opinion.evidence(images, classes, maps)
        copies = images[:, None].expand(-1, classes.shape[1], -1, -1, -1)
        if maps is not None and images.requires_grad:
            # For an adaptive attack: a map is a slope times the image's offset from a background.
            forward = self.classifier.engine(images.shape).run(images.detach())
            slopes = forward.gradients(F.one_hot(classes.T, self._classes).float()).transpose(0, 1)
            maps = with_gradient_of(slopes * copies, maps)
        return (copies if maps is None else torch.cat([copies, maps], 2)).flatten(2)

    def _make_explainer(self, classifier: Classifier, background: Tensor) -> Explainer | None:
        if self.explainer == "none":
            return None
        kind = EXPLAINERS.get(self.explainer) or best_explainer(classifier, background.shape)
        return kind(classifier, background)

    def _new_heads(self) -> nn.Module:
        if self.heads == "evidence":
            return EvidenceHeads(3 if self.explain else 1, self._classes)
        _, channels, height, width = self.state["background"].shape
        return MapHeads(
            (channels * (2 if self.explain else 1), height, width),
            self._classes,
            0 if self.with_image else channels,
        )

    def _restore(self, network: nn.Module, prefix: str) -> nn.Module:
        network.load_state_dict(under(prefix, self.state))
        return network.to(self.classifier.device).eval().requires_grad_(False)


@dataclass(kw_only=True, eq=False)
class ExaidFamiliar(ExaidUnknown):
    """EXAID whose heads also learn to reject FGSM at 0.1."""

    adversarial_negatives: bool = True


@dataclass(kw_only=True, eq=False)
class SecondOpinion(ExaidUnknown):
    """A control: EXAID's trunk, heads and examples, without the explanation."""

    explainer: str = "none"
