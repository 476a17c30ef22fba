"""A check that a detector, ours or a plug-in, meets the contract."""

import json
import statistics
from dataclasses import replace
from functools import cache

import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import Tensor

from exaid_agd.attacks import FGSM, Attack, run_attack
from exaid_agd.classifier import Classifier
from exaid_agd.classifier.hardware import own_numerics
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.datasets import load_digits
from exaid_agd.data.images import ImageSet, digest, to_bytes
from exaid_agd.detectors.detector import Detector, FitData
from exaid_agd.errors import NotEvaluated
from exaid_agd.models.architectures import small
from exaid_agd.seeding import make_key, seeded

# No detector catches everything, so the direction is judged on the mean of two easy cases.
EASY_ATTACKS = (FGSM(epsilon=0.1), FGSM(epsilon=0.1, stop="first"))
LEAST_AUROC = 0.55
ALONE = 8


class ContractError(AssertionError):
    """Says which promise a detector broke."""


def check_detector(
    detector: Detector, classifier: Classifier | None = None, images: ImageSet | None = None
) -> None:
    """Fit a copy of `detector`, and raise ContractError unless it keeps the contract.

    Give a classifier with some hundreds of images that it never saw, or neither: a small network
    on scikit-learn's digits then stands in.
    """
    if classifier is None or images is None:
        classifier, images = _digits()
    reference, clean, test = images[0::2], images[1::4], images[3::4]
    before = _condition(classifier)
    plan = [*EASY_ATTACKS * detector.supervised, *detector.own_attacks]
    made = [_attacked(classifier, attack, clean) for attack in plan]
    sources, attacked = ([pair[side] for pair in made] for side in (0, 1))
    data = FitData(reference, clean, attacked, make_key(0), 0, sources=sources)
    fitted = replace(detector).fit(classifier, data)

    batch = test.images.to(classifier.device)
    untouched, scores = batch.clone(), fitted.score(batch)
    _check_shapes(fitted, batch, scores)
    _expect(torch.equal(batch, untouched), "score changed the images that it was given")
    with torch.inference_mode():
        alone = torch.cat([fitted.score(image[None]) for image in batch[:ALONE]])
    _expect(
        _close(alone, scores[:ALONE], scores), "an image's score depends on its batch, or varies"
    )
    _expect(
        _close(_reloaded_scores(fitted, batch), scores, scores), "it scores otherwise once loaded"
    )
    _check_direction(fitted, test)
    _check_surrogate(fitted, batch[:ALONE])
    _expect(_condition(classifier) == before, "it changed the classifier")


def _expect(condition: object, fault: str) -> None:
    if not condition:
        raise ContractError(f"The detector breaks the contract: {fault}.")


def _close(found: Tensor, expected: Tensor, scores: Tensor) -> bool:
    """Nearly all within a hundredth of the scores' range: rounding can tip a vote or a tree."""
    tolerance = 0.01 * (scores.max() - scores.min())
    return bool(((found - expected).abs() > tolerance).double().mean() <= 1 / ALONE)


def _check_shapes(detector: Detector, batch: Tensor, scores: Tensor) -> None:
    for images, found in ((batch, scores), (batch[:0], detector.score(batch[:0]))):
        _expect(
            isinstance(found, Tensor) and found.shape == (len(images),),
            f"score must give a tensor shaped ({len(images)},) for {len(images)} images",
        )
    _expect(scores.isfinite().all(), "some clean images score NaN or infinity")


def _reloaded_scores(detector: Detector, batch: Tensor) -> Tensor:
    try:
        settings = json.loads(json.dumps(detector.settings))
        state = load(save({n: t.cpu().contiguous().clone() for n, t in detector.state.items()}))
        return type(detector)(**settings).load(detector.classifier, state).score(batch)
    except (TypeError, AttributeError, KeyError) as error:
        fault = "it must be rebuilt from JSON settings and the tensors that learn returns"
        raise ContractError(f"The detector breaks the contract: {fault} ({error!r}).") from error


def _check_direction(detector: Detector, test: ImageSet) -> None:
    clean = detector.score(test[is_correct(detector.classifier, test)].pixels)
    attacked = (_attacked(detector.classifier, attack, test)[1] for attack in EASY_ATTACKS)
    wins = ((detector.score(s.pixels)[:, None] - clean).sign() for s in attacked if len(s))
    auroc = statistics.fmean([float(each.mean() + 1) / 2 for each in wins] or [0.5])
    _expect(auroc >= LEAST_AUROC, f"attacks must score higher, but the AUROC is {auroc:.2f}")


def _check_surrogate(detector: Detector, batch: Tensor) -> None:
    with own_numerics(batch.device, grad=True):
        try:
            values = detector.surrogate(leaf := batch.clone().requires_grad_())
        except NotEvaluated:
            return
        _expect(values.shape == (len(batch),), "surrogate must give one number per image")
        _expect(values.requires_grad, "surrogate has no gradient")
        (slopes,) = torch.autograd.grad(values.sum(), leaf)
    _expect(slopes.isfinite().all() and slopes.any(), "surrogate's gradient is zero or NaN")


def _attacked(
    classifier: Classifier, attack: Attack, images: ImageSet
) -> tuple[ImageSet, ImageSet]:
    correct = images[is_correct(classifier, images)]
    result = run_attack(classifier, attack, correct)
    return correct[result.success], result.successful


def _condition(classifier: Classifier) -> object:
    modules, parameters = classifier.plain.modules(), classifier.plain.parameters()
    return (
        digest(classifier.plain.state_dict().values()),
        [(module.training, len(module._forward_hooks)) for module in modules],
        [(parameter.requires_grad, parameter.grad is None) for parameter in parameters],
    )


def _digits() -> tuple[Classifier, ImageSet]:
    network, images = trained_on_digits(16)  # At 8x8, any filter destroys them.
    return Classifier(network, 0.3, 0.4, precision="float32"), images[:600]


@cache
def trained_on_digits(side: int = 8) -> tuple[torch.nn.Module, ImageSet]:
    """A network that is 85% to 95% accurate, with mean 0.3 and std 0.4, and digits it never saw."""
    digits = load_digits()
    digits = ImageSet(to_bytes(F.interpolate(digits.images, side, mode="bilinear")), digits.labels)
    with seeded(0), own_numerics(torch.device("cpu"), grad=True):
        network = small(10, 1).double()  # In float32, each kind of CPU would train another one.
        optimizer = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(90):
            batch = digits[torch.randint(300, (32,))]
            optimizer.zero_grad()
            F.cross_entropy(network((batch.images.double() - 0.3) / 0.4), batch.labels).backward()
            optimizer.step()
    return network.float().eval(), digits[300:]
