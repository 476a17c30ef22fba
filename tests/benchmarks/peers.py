"""DeepSHAP, AGD and the attacks, each against its peers on equal work."""

from functools import partial

import foolbox
import shap
import torch
import torch.nn.functional as F
import torchattacks
from captum.attr import DeepLiftShap

from exaid_agd.attacks import FGSM, PGD, CarliniWagner, DeepFool, run_attack
from exaid_agd.classifier.hardware import strict_cuda
from exaid_agd.classifier.normalize import Normalized
from exaid_agd.detectors import FitData, make_detector
from exaid_agd.explain import DeepShap
from exaid_agd.guard.steps import FitAttack, fit_detector
from exaid_agd.seeding import make_key
from tests.benchmarks.racing import DEVICE, PRECISIONS, Entry, fastest, matmul_flops, race
from tests.literal_agd import LiteralAgd
from tests.networks import with_own_relus

BACKGROUND = 16


def rows_of(work, subject, batch, peer_name, peer, ours, agreement):
    """`agreement` takes our output, the peer's and the precision, and gives a figure and a pass."""
    for precision, entry in ours.items():
        figure, agrees = agreement(entry.output, peer.output, precision)
        flops = entry.rate * entry.passes / entry.items * subject.flops
        yield {
            "Work": work,
            "Network": subject.name,
            "Batch": batch,
            "Precision": precision,
            "Per s": entry.rate,
            "Peer": peer_name,
            "Peer per s": peer.rate,
            "Ratio": entry.rate / peer.rate,
            "Of matmul": f"{flops / matmul_flops(precision):.0%}",
            "MB": f"{entry.megabytes:.0f} / {peer.megabytes:.0f}",
            "Agreement": figure + ("" if agrees else " DISAGREES"),
        }


def deepshap(subject, batch):
    batch = max(1, batch // 2)
    background = subject.references[:BACKGROUND].images.to(DEVICE)
    images, classes = subject.images[:batch].images.to(DEVICE), subject.images.labels[:batch]
    network = Normalized(with_own_relus(subject.network), *subject.normalisation).to(DEVICE).eval()
    captum = DeepLiftShap(network)

    def by_captum(per_call, backgrounds, count):
        def run():
            maps = [
                sum(
                    captum.attribute(x, part, target=c.to(DEVICE))
                    for part in background.split(backgrounds)
                )
                for x, c in zip(
                    images[:count].split(per_call), classes[:count].split(per_call), strict=True
                )
            ]
            return torch.cat(maps).detach() * backgrounds / BACKGROUND

        return Entry(run, count * BACKGROUND)

    def by_shap(count):
        explainer = shap.DeepExplainer(network, background)
        options = {"ranked_outputs": 1, "check_additivity": False}
        return Entry(lambda: explainer.shap_values(images[:count], **options), count * BACKGROUND)

    few = max(1, batch // 8)
    shapes = [(1, 2), (1, 4), (1, 8), (1, 16), *((n, 16) for n in (2, 4, 8, 16, 32) if n <= few)]
    best = fastest({shape: by_captum(*shape, shape[0]) for shape in shapes})
    captums, shaps = by_captum(*best, few), by_shap(few)
    ours = {
        precision: Entry(
            partial(DeepShap(subject.classifier(precision), background), images, classes),
            batch * BACKGROUND,
        )
        for precision in PRECISIONS
    }
    race([captums, shaps, *ours.values()])
    # captum's max-pool rule is wrong where windows overlap, so there the sum is the oracle.
    overlapping = isinstance(getattr(subject.network, "maxpool", None), torch.nn.MaxPool2d)
    with strict_cuda:
        sums = (subject.plain(images) - subject.plain(background).mean(0))[range(batch), classes]

    def agreement(maps, _, precision):
        if overlapping and precision == "float32":
            error = (maps.sum((1, 2, 3)) - sums).abs().max()
            return f"sum off by {error:.0e}", error < 1e-3
        expected = ours["float32"].output if overlapping else captums.output
        cosine = F.cosine_similarity(maps[: len(expected)].flatten(1), expected.flatten(1)).min()
        return f"cosine {cosine:.4f}" + " with float32" * overlapping, cosine > 0.999

    name, peer = max(("captum", captums), ("shap", shaps), key=lambda named: named[1].rate)
    return rows_of("DeepSHAP", subject, batch, name, peer, ours, agreement)


def agd(subject, batch):
    """With the paper's values. The prototypes' directions are new, or already remembered."""
    data = FitData(subject.references, subject.correct[-4:], (), make_key(0), 0)
    plan, paper = [FitAttack(FGSM())], make_detector("agd", "paper")
    detectors = {p: fit_detector(paper, subject.classifier(p), data, plan) for p in PRECISIONS}
    first = detectors["float32"]
    images = subject.images[: max(1, batch // 2)].images.to(DEVICE)
    references = first.directions.references
    pixels, classes = (references.pixels / 255).to(DEVICE), references.classes.to(DEVICE)
    literal = LiteralAgd(subject.plain, subject.head, pixels, classes, [first.step], first.top_k)
    few = images[: max(1, batch // 16)]
    pairs = list(zip(few, first.perturbed(few).transpose(0, 1), strict=True))

    def literally():
        with strict_cuda:  # The other peers keep TF32, which cannot resolve this one's step.
            return torch.stack([literal.features(*pair) for pair in pairs])

    def ours(detector, remembered):
        def run():
            if not remembered:
                detector.classifier.memory.clear()
            features = detector.features(detector.classifier.observe(images))
            detector.judge(features)
            return features

        return Entry(run, len(images))

    def agreement(features, expected, precision):
        error = (features[: len(expected)] - expected).abs().mean()
        return f"cosines off by {error:.0e}", error < (2e-3 if precision == "float32" else 0.01)

    peer = Entry(literally, len(few))
    new, known = ({p: ours(d, kept) for p, d in detectors.items()} for kept in (False, True))
    race([peer, *new.values(), *known.values()])
    for work, entries in (("AGD, new prototypes", new), ("AGD, known prototypes", known)):
        yield from rows_of(work, subject, len(images), "Algorithm 1", peer, entries, agreement)


def _attack(work, subject, batch, attack, peer_name, peer_attack, rounds):
    source = subject.correct[:batch]
    images, labels = source.images.to(DEVICE), source.labels.to(DEVICE)

    def outcome(attacked, success):
        norms = (attacked.to(DEVICE) - images[: len(attacked)]).flatten(1).norm(dim=1)
        return success.double().mean(), norms[success].median()

    def theirs(size, count, perturb=peer_attack):
        def run():
            parts = zip(images[:count].split(size), labels[:count].split(size), strict=True)
            attacked = torch.cat([perturb(*part) for part in parts])
            logits = torch.cat([subject.plain(part) for part in attacked.split(size)])
            return outcome(attacked, logits.argmax(1) != labels[:count])

        return Entry(run, count)

    def ours(classifier):
        def run():
            result = run_attack(classifier, attack, source)
            return outcome(result.images.images, result.success)

        return Entry(run, batch)

    def agreement(our, their, precision):
        figure = f"success {our[0]:.0%} / {their[0]:.0%}, L2 {our[1]:.3f} / {their[1]:.3f}"
        return figure, our[0] >= their[0] - 0.035 and (not their[0] or our[1] <= 1.05 * their[1])

    # A step costs the same in either attack, so a short PGD finds the peer's best batch.
    brief = torchattacks.PGD(subject.plain, steps=2)
    sizes = [size for size in (1, 2, 4, 8, 16, 32, 64, 128, 256) if batch // 16 <= size <= batch]
    peer = theirs(fastest({size: theirs(size, size, brief) for size in sizes}), batch)
    entries = {precision: ours(subject.classifier(precision)) for precision in PRECISIONS}
    race([peer, *entries.values()], rounds)
    return rows_of(work, subject, batch, peer_name, peer, entries, agreement)


def pgd(subject, batch):
    attack = PGD(epsilon=1 / 255, rounded=False)
    peer = torchattacks.PGD(subject.plain, attack.epsilon, 2.5 * attack.epsilon / 20, 20)
    return _attack("PGD", subject, max(1, batch // 2), attack, "torchattacks", peer, rounds=3)


def cw(subject, batch):
    """With its usual five searches of 100 steps, except at ImageNet's size."""
    searches, steps = (5, 100) if subject.images.pixels.shape[3] == 32 else (2, 30)
    attack = CarliniWagner(searches=searches, steps=steps, rounded=False)
    peer = foolbox.attacks.L2CarliniWagnerAttack(
        searches, steps, attack.step_for(subject.images.pixels), 0, attack.initial_constant
    )
    model = foolbox.PyTorchModel(subject.plain, bounds=(0, 1), device=DEVICE)

    def perturb(images, labels):
        found = peer.run(model, images, labels)  # It marks a failure with a black image.
        return torch.where(found.flatten(1).any(1)[:, None, None, None], found, images)

    return _attack("C&W", subject, max(1, batch // 4), attack, "foolbox", perturb, rounds=1)


def deepfool(subject, batch):
    attack = DeepFool(rounded=False)
    peer = foolbox.attacks.L2DeepFoolAttack(steps=attack.steps, candidates=attack.candidates)
    perturb = partial(peer.run, foolbox.PyTorchModel(subject.plain, bounds=(0, 1), device=DEVICE))
    return _attack("DeepFool", subject, max(1, batch // 2), attack, "foolbox", perturb, rounds=1)
