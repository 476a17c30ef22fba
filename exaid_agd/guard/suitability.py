"""Whether a sample of the user's images can give a guard that keeps its promise."""

import math

import torch
from torch import Tensor, nn

from exaid_agd.classifier import Classifier
from exaid_agd.data.images import ImageSet, to_float
from exaid_agd.errors import InputError, require

SAMPLE, SPREAD_SAMPLE = 600, 32
INSIST = "To go on regardless, insist (--insist, or insist=True)."
# The share of the way from guessing to perfect that any working model covers.
LEAST_SKILL = 0.35
# By how much another reading of the data must raise the accuracy to be named as the right one.
CLEAR_GAIN = 0.1
# A close call's top-two logit gap is under this share of the median gap. Training clears them from
# its own images: two CIFAR-10 networks have 2% and 3% there, against 10% and 11% elsewhere.
CLOSE_CALL = 0.2
FEW_CLOSE_CALLS, VERY_FEW_CLOSE_CALLS = 0.075, 0.055
MEMORISED_ACCURACY, MEMORISED_CONFIDENCE = 0.98, 0.96
FLAWLESS = 0.995  # Enough by itself, since label smoothing keeps confidence low.
ONE_CLASS = 0.98
SPREAD_FACTOR = 2.5  # Leaving out ImageNet's normalisation narrows the inputs 4.4 times.
USUAL_NORMALISATIONS = [
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.5,), (0.5,)),
    ((0,), (1,)),
]


def check_sample(classifier: Classifier, sample: ImageSet, labelled: bool) -> None:
    logits = classifier.logits(sample.pixels).cpu()
    if labelled:
        _check_accuracy(classifier, sample, logits)
    else:
        _check_variety(logits)
        _check_spread(classifier, sample.pixels[:SPREAD_SAMPLE])
    _check_unseen(logits, sample.labels if labelled else None)


def _share(mask: Tensor) -> float:
    return float(mask.double().mean())


def _clearly_better(accuracy: float, count: int) -> float:
    return accuracy + max(CLEAR_GAIN, 2 / math.sqrt(count))


def _check_accuracy(classifier: Classifier, sample: ImageSet, logits: Tensor) -> None:
    predicted, classes = logits.argmax(1), logits.shape[1]
    accuracy = _share(predicted == sample.labels)
    finding = f"The model gets {accuracy:.0%} of {len(sample)} images right"
    if (better := _clearly_better(accuracy, len(sample))) < 1:
        _check_label_order(predicted, sample.labels, classes, better, finding)
        _check_normalisation(classifier, sample, better, finding)
    require(
        accuracy >= 1 / classes + LEAST_SKILL * (1 - 1 / classes),
        f"{finding}. With accuracy so low, the preprocessing (mean, std, size, channel order), "
        f"the weights or the labels must be wrong. {INSIST}",
    )


def _check_label_order(
    predicted: Tensor, labels: Tensor, classes: int, better: float, finding: str
) -> None:
    """Learns from half of the sample which label each output goes with, and tries the rest."""
    pairs = torch.bincount(predicted[::2] * classes + labels[::2], minlength=classes**2)
    counts, label_of = pairs.view(classes, classes).max(1)
    reordered = _share(label_of[predicted[1::2]] == labels[1::2])
    commonest = int(labels.bincount().max()) / len(labels)
    if reordered > max(better, _clearly_better(commonest, len(labels))):
        output = int((counts * (label_of != torch.arange(classes))).argmax())
        raise InputError(
            f"{finding}, but would get {reordered:.0%} with the classes in another order, so the "
            f"labels do not match its outputs: output {output} goes with label "
            f"{int(label_of[output])}. Renumber them, or give a class list (--classes). {INSIST}"
        )


def _check_normalisation(
    classifier: Classifier, sample: ImageSet, better: float, finding: str
) -> None:
    images = to_float(sample.pixels).to(classifier.device)
    own = [[round(v, 2) for v in s((0, 2, 3)).tolist()] for s in (images.mean, images.std)]
    engine, plain = classifier.engine(images.shape), classifier.plain

    def accuracy_with(mean: object, std: object) -> float:
        shift, scale = (images.new_tensor(values).view(-1, 1, 1) for values in (mean, std))
        chunks = ((c - shift) / scale * plain.std + plain.mean for c in images.split(engine.rows))
        logits = torch.cat([engine.read(chunk, ["logits"])["logits"] for chunk in chunks])
        return _share(logits.argmax(1).cpu() == sample.labels)

    for mean, std in [*USUAL_NORMALISATIONS, own]:
        if len(mean) in (1, images.shape[1]) and (accuracy := accuracy_with(mean, std)) > better:
            shown = [" ".join(map(str, values)) for values in (mean, std)]
            raise InputError(
                f"{finding}, but has an accuracy of {accuracy:.0%} with mean {shown[0]} and std "
                f"{shown[1]}, so the preprocessing is wrong. Give the normalisation that it was "
                f"trained with. {INSIST}"
            )


def _check_variety(logits: Tensor) -> None:
    predicted = logits.argmax(1)
    share = _share(predicted == (commonest := int(predicted.mode().values)))
    require(
        share < ONE_CLASS,
        f"The model puts {share:.0%} of {len(logits)} images in class {commonest}. Unless they are "
        f"all alike, its weights are missing (--weights) or the preprocessing is wrong. {INSIST}",
    )


def _check_spread(classifier: Classifier, pixels: Tensor) -> None:
    """Needs no labels: a batch norm remembers how widely its inputs varied in training."""
    layers = (m for m in classifier.plain.modules() if isinstance(m, nn.BatchNorm2d))
    if (first := next(layers, None)) is None or first.running_var is None:
        return
    inputs: list[Tensor] = []
    with first.register_forward_pre_hook(lambda _, given: inputs.append(given[0].var((0, 2, 3)))):
        classifier(classifier.prepare(pixels))
    ratio = float(inputs[0].sum() / first.running_var.sum()) ** 0.5 if inputs else 1.0
    require(
        1 / SPREAD_FACTOR < ratio < SPREAD_FACTOR,
        f"The model's first batch norm sees {ratio:.2g} times the spread that it was trained on, "
        f"so the normalisation (mean and std) is wrong, or the weights are missing. {INSIST}",
    )


def _check_unseen(logits: Tensor, labels: Tensor | None) -> None:
    first, second = logits.topk(2).values.T
    close_calls = _share(first - second < CLOSE_CALL * (first - second).median())
    confidence = float(logits.softmax(1).amax(1).mean())
    finding = f"a mean confidence of {confidence:.1%}"
    if labels is None:
        memorised = close_calls < VERY_FEW_CLOSE_CALLS and confidence >= MEMORISED_CONFIDENCE
    else:
        accuracy = _share(logits.argmax(1) == labels)
        least = MEMORISED_ACCURACY if confidence >= MEMORISED_CONFIDENCE else FLAWLESS
        memorised = close_calls < FEW_CLOSE_CALLS and accuracy >= least
        finding = f"an accuracy of {accuracy:.1%} and {finding}"
    require(
        not memorised,
        f"On these images the model has {finding}, which looks like memorised training data. The "
        "false-alarm rate holds only for images that the model was never trained on: pass "
        f"validation images. {INSIST}",
    )
