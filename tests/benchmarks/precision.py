"""Whether bfloat16 changes anything that matters, on images outside the test split."""

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score

from exaid_agd.attacks import FGSM, PGD, run_attack
from exaid_agd.data.cache import no_cache
from exaid_agd.detectors import FitData, make_detector
from exaid_agd.explain import DeepShap
from exaid_agd.guard.steps import MIXTURE, fit_detector
from exaid_agd.seeding import make_key
from tests.benchmarks.processes import measure
from tests.benchmarks.subjects import SUBJECTS, cifar, cifar_resnet18

BOTH = ("float32", "bfloat16")
ATTACKS = (FGSM(epsilon=1 / 255), FGSM(), PGD(epsilon=1 / 255), PGD())


def precision():
    for subject in (make() for make in SUBJECTS.values()):
        images = subject.images[: subject.large]
        maps = (
            DeepShap(subject.classifier(p), subject.references.pixels[:4])(
                images.pixels, images.labels
            )
            for p in BOTH
        )
        cosines = F.cosine_similarity(*(each.flatten(1) for each in maps))
        figures = f"mean {cosines.mean():.4f}, least {cosines.min():.4f}"
        yield measure(
            f"Cosine of DeepSHAP maps, {subject.name}", figures, "0.999", cosines.min() >= 0.999
        )

    exact, reduced = (cifar_resnet18().classifier(p) for p in BOTH)
    clean = cifar(46000, 46400)
    clean = clean[exact.predict(clean.pixels).cpu() == clean.labels]
    attacked = {}
    for attack in ATTACKS:
        results = [run_attack(classifier, attack, clean) for classifier in (exact, reduced)]
        attacked[attack] = results[0].successful
        rates = [result.success.double().mean() for result in results]
        figures, close = "{:.1%} and {:.1%}".format(*rates), abs(rates[0] - rates[1]) <= 0.01
        yield measure(f"Success of {attack}, of {len(clean)}", figures, "within 1 point", close)

    data = FitData(cifar(20000, 23000), cifar(40000, 40400), (), make_key(0), 0, no_cache)
    for name, settings in (("agd", {}), ("exaid_unknown", {"trunk_steps": 400})):
        fitted = fit_detector(make_detector(name, **settings), reduced, data, MIXTURE)
        detectors = [type(fitted)(**fitted.settings).load(exact, fitted.state), fitted]
        negatives = [detector.score(clean.pixels).cpu() for detector in detectors]
        for attack, images in attacked.items():
            truth = torch.arange(len(clean) + len(images)) >= len(clean)
            first, second = (
                roc_auc_score(truth, torch.cat([negative, detector.score(images.pixels).cpu()]))
                for negative, detector in zip(negatives, detectors, strict=True)
            )
            figures, close = f"{first:.4f} and {second:.4f}", abs(first - second) <= 0.003
            yield measure(f"AUROC of {name} on {attack}", figures, "within 0.003", close)
