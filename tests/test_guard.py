import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from exaid_agd import Classifier, Guard, InputError
from exaid_agd.attacks import FGSM, PGD
from exaid_agd.classifier.hardware import has_bfloat16
from exaid_agd.data.images import image_hashes
from exaid_agd.guard import trials
from exaid_agd.guard.card import Rate
from exaid_agd.guard.steps import attack_correct
from exaid_agd.models.architectures import small
from exaid_agd.seeding import seeded
from tests.folders import write_folder


def quick(classifier, images, labels=None, **options):
    return Guard.fit(classifier, images, labels, **{"detector": "margin", "seed": 0} | options)


def assert_same(first, second):
    tensors = (vars(each) | {"evidence": 0} for each in (first, second))
    torch.testing.assert_close(*tensors, equal_nan=True, atol=1e-3, rtol=1e-3)


def test_it_flags_attacks_and_few_clean_images(guard, classifier, digits):
    clean = digits[600:]
    verdict = guard(clean.pixels)
    assert torch.equal(verdict.label, classifier(clean.images).argmax(1))
    assert torch.equal(verdict.flagged, verdict.p_value <= 0.05)
    assert 0.01 < verdict.flagged.double().mean() < 0.11
    attacked = attack_correct(classifier, PGD(stop="first", epsilon=0.1), clean[:200], 0)[1]
    assert guard(attacked.successful.pixels).flagged.double().mean() > 0.25


def test_the_rate_holds_over_repeated_splits(classifier, digits, monkeypatch):
    for tried in ("ATTACKS", "CORRUPTIONS"):  # They fill the card, and take most of the time.
        monkeypatch.setattr(trials, tried, ())
    rates = []
    for seed in range(30):
        rows = torch.randperm(len(digits))
        ours, others = digits[rows[:200]], digits[rows[200:]]
        fitted = quick(classifier, ours.pixels, ours.labels, fpr=0.2, seed=seed, insist=True)
        rates.append(fitted(others.pixels).flagged.double().mean())
    rates = torch.stack(rates)
    assert abs(rates.mean() - 0.2) < 3 * rates.std() / len(rates) ** 0.5 < 0.05


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="Needs native bfloat16.")
def test_the_rate_carries_over_to_the_other_precision(classifier, digits_network, digits):
    guard = Guard.fit(classifier, digits.pixels[:600], digits.labels[:600], "agd", seed=0)
    reduced = Guard(guard.contents, Classifier(digits_network, 0.3, 0.4, precision="bfloat16"))
    first, second = (each(digits.pixels[600:]) for each in (guard, reduced))
    assert not torch.equal(first.score, second.score)
    assert abs(first.flagged.double().mean() - second.flagged.double().mean()) < 0.015


def test_every_kind_of_input_gives_the_same_guard(classifier, digits, tmp_path):
    data = digits[:150][digits.labels[:150].argsort(stable=True)]  # The order of class folders.
    pixels, labels = data.pixels, data.labels
    pictures = [Image.fromarray(image[0].numpy()) for image in pixels]
    expected = quick(classifier, pixels, labels)(digits.pixels[600:])
    for inputs in (
        (pixels / 255, labels.tolist()),
        (pixels.numpy(), labels.numpy()[:, None]),
        (TensorDataset(pixels / 255, labels),),
        (list(pixels), labels),
        (list(zip(pictures, labels.tolist(), strict=True)),),
        ([{"image": p, "label": n} for p, n in zip(pictures, labels, strict=True)],),
        (str(write_folder(tmp_path, data)),),
    ):
        assert_same(quick(classifier, *inputs)(digits.pixels[600:]), expected)


def test_without_labels_the_predictions_stand_in(classifier, digits, tmp_path):
    pixels = digits.pixels[:150]
    expected = quick(classifier, pixels, classifier.predict(pixels), insist=True)
    flat = quick(classifier, write_folder(tmp_path, digits[:150], flat=True))
    assert_same(flat(digits.pixels[600:]), expected(digits.pixels[600:]))
    assert "Without labels" in str(flat.card)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: (x * 255, y), "0 to 255"),
        (lambda x, y: ((x - 0.3) / 0.4, y), "normalised already"),
        (lambda x, y: (x.permute(0, 2, 3, 1), y), "channels last"),
        (lambda x, y: (x, y + 1), "1 to 10, but the model has 10 outputs"),
        (lambda x, y: (x, y[:-1]), "as many labels"),
        (lambda x, y: (x, nn.functional.one_hot(y)), "one class number each"),
        (lambda x, y: (x, list(map(str, y))), "numbers of the model's outputs"),
        (lambda x, y: (x, (y + 3) % 10), "labels do not match"),
        (lambda x, y: (x, torch.where(y < 2, 1 - y, y)), "output [01] goes with label [01]"),
        (lambda x, y: (torch.rand_like(x), y), "accuracy so low"),
        (lambda x, y: (x[:50], y[:50]), "at least 59 distinct images"),
        (lambda x, y: (x[:50].repeat(8, 1, 1, 1), y[:50].repeat(8)), "there are 50"),
        (lambda x, y: (x.index_fill(0, torch.tensor(7), torch.nan), y), "Image 7 has NaN"),
        (lambda x, y: (DataLoader(TensorDataset(x, y)), None), r"its \.dataset"),
    ],
)
def test_the_usual_mistakes_are_named(change, cause, classifier, digits):
    with pytest.raises(InputError, match=cause):
        quick(classifier, *change(digits.images[:400], digits.labels[:400]))


def test_a_forgotten_normalisation_is_named(digits_network, digits):
    with pytest.raises(InputError, match=r"with mean 0\.\d+ and std 0\.\d+"):
        quick(Classifier(digits_network), digits.pixels, digits.labels)
    with pytest.raises(InputError, match="Wrap it"):
        quick(digits_network, digits.pixels, digits.labels)


@pytest.mark.parametrize("labelled", [True, False])
def test_real_training_images_are_refused(labelled, cifar_resnet, cifar):
    train = cifar(0, 400)
    with pytest.raises(InputError, match="memorised"):
        quick(
            Classifier(cifar_resnet, 0.47, 0.25), train.pixels, train.labels if labelled else None
        )


def test_mistakes_are_named_without_labels_too(digits_network, digits):
    with pytest.raises(InputError, match=r"times the spread .* normalisation"):
        quick(Classifier(digits_network, 0.3, 0.1), digits.pixels[:300], None)
    with seeded(0), pytest.raises(InputError, match="weights are missing"):
        quick(Classifier(small(10, 1), 0.3, 0.4), digits.pixels[:300], None)
    card = str(quick(Classifier(digits_network, 0.3, 0.4), digits.pixels[:300], None).card)
    assert "For 1x8x8 images, with mean 0.3 and std 0.4." in card
    assert "accuracy was not checked" in card


def test_the_card_says_when_a_guard_is_no_better_than_chance(guard):
    assert "chance" not in str(guard.card)
    assert "chance" in str(replace(guard.card, detection={"pgd": Rate(6, 100)}))


def test_one_can_insist_on_training_images(classifier, all_digits):
    train = all_digits[:300]
    with pytest.raises(InputError, match="insist=True"):
        quick(classifier, train.pixels, train.labels)
    assert "skipped" in str(quick(classifier, train.pixels, train.labels, insist=True).card)


def test_the_key_is_secret_without_a_seed(classifier, digits):
    keys = [
        quick(classifier, digits.pixels[:200], seed=s, insist=True).contents.key
        for s in (1, 1, None, None)
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_the_card_agrees_with_the_guard(guard, digits):
    card, data = guard.card, digits[:600]
    sizes = card.data.portions
    held_out = torch.isin(image_hashes(data.pixels), guard.contents.used[-sizes["held_out"] :])
    flags = guard(data.pixels[held_out]).flagged
    assert sum(sizes.values()) == 600
    assert (card.false_alarms.flagged, card.false_alarms.total) == (flags.sum(), len(flags))
    for name, rate in card.false_alarms_by_class.items():
        assert rate.flagged == flags[data.labels[held_out] == int(name)].sum()
    for topic in ("JPEG", "blur", "noise", "pgd 8/255", "Latency", "By class", "600 of 600"):
        assert topic in str(card)


def test_unreadable_files_are_named_and_left_out(classifier, digits, tmp_path, caplog):
    write_folder(tmp_path, digits[:200])
    for name in ("0/0.png", "7/bad.jpg"):
        (tmp_path / name).write_text("damaged")
    card = quick(classifier, tmp_path).card
    assert (card.data.dropped, sum(card.data.portions.values())) == (2, 200)
    assert card.accuracy > 0.7
    assert caplog.text.count("bad.jpg") == 1


def test_a_guard_can_be_copied_and_sent_to_a_worker(guard, digits):
    verdict = guard(digits.pixels[600:620])
    for other in (copy.deepcopy(guard), pickle.loads(pickle.dumps(guard))):
        assert_same(other(digits.pixels[600:620]), verdict)
    with pytest.raises(TypeError, match="flagged"):
        bool(verdict)


def test_the_card_says_what_was_not_used(classifier, digits):
    twice = digits.pixels[:300].repeat(2, 1, 1, 1)
    text = str(quick(classifier, twice, max_images=400, fit_attack=FGSM()).card)
    assert "duplicates" in text
    assert "subsample" in text


def test_a_new_rate_changes_flags_and_card_but_not_scores(guard, digits):
    before, looser = guard(digits.pixels[600:]), copy.copy(guard).calibrate(fpr=0.3)
    after = looser(digits.pixels[600:])
    torch.testing.assert_close(after.score, before.score)
    assert torch.equal(after.flagged, after.p_value <= 0.3)
    assert looser.card.false_alarms.flagged > guard.card.false_alarms.flagged
    with pytest.raises(InputError, match="at least 999"):
        looser.calibrate(fpr=0.001)
    assert looser.fpr == 0.3


def test_calibration_leaves_out_fitted_images(guard, digits):
    reusable = guard.card.data.portions["calibration"]
    again = copy.copy(guard).calibrate(digits.images[:1000], fpr=0.01)
    assert len(again.contents.calibration.clean) == reusable + 400
    assert again.card.data.left_out == 600 - reusable
    assert again(digits.pixels[1000:]).flagged.double().mean() < 0.035
    with pytest.raises(InputError, match=r"at least 199 .* used in fitting"):
        again.calibrate(digits.pixels[:600], fpr=0.005)


def test_modes_threads_and_batches_give_one_verdict(guard, digits):
    images = digits.images[600:640]
    expected = guard(images)
    for mode in (torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")):
        with mode():
            assert_same(guard(images.clone()), expected)
    guard.classifier.memory.clear()
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(guard, images.split(3)))
    torch.testing.assert_close(torch.cat([part.score for part in parts]), expected.score)
    assert [len(column) for column in vars(guard(images[:0])).values()] == [0] * 5
    with pytest.raises(InputError, match=r"fitted on images shaped \(1, 8, 8\)"):
        guard(torch.rand(1, 1, 9, 9))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_an_image_that_is_not_a_number_is_flagged_alone(value, guard, digits):
    images = digits.images[600:605]
    expected = guard(images)
    images[2, 0, 3, 3] = value
    verdict, others = guard(images), [0, 1, 3, 4]
    assert verdict.flagged[2]
    assert verdict.score[2].isnan()
    assert verdict.label[2] == -1
    torch.testing.assert_close(verdict.score[others], expected.score[others])


def test_an_attacked_image_saved_as_png_gets_the_same_verdict(guard, classifier, digits, tmp_path):
    attacked = attack_correct(classifier, PGD(epsilon=0.2), digits[600:610], 0)[1].successful
    files = sorted(write_folder(tmp_path, attacked, flat=True).iterdir())
    assert_same(guard(guard.read(files)), guard(attacked.images))
    with files[1].open("rb") as opened:
        assert torch.equal(guard.read([files[0].read_bytes(), opened]), guard.read(files[:2]))
    for upload, cause in ((b"text", "File 0: not a readable"), (3, "File 0 must be a path")):
        with pytest.raises(InputError, match=cause):
            guard.read([upload])
