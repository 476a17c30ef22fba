"""A job's guard and its attacked test images: the steps of `Guard.fit`, cached."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from exaid_agd.attacks import AdaptiveAttack, Attack, Attacked, Opponent, Transfer, run_attack
from exaid_agd.classifier.observed import is_correct
from exaid_agd.data.images import ImageSet, digest
from exaid_agd.detectors import Detector, FitData
from exaid_agd.errors import require
from exaid_agd.experiment.adversary import best_of
from exaid_agd.experiment.exchange import Imported
from exaid_agd.experiment.job import Job, Threat
from exaid_agd.experiment.setting import build_classifier, load_setting
from exaid_agd.experiment.store import Store, key_of
from exaid_agd.guard.contents import Contents, DataUsed
from exaid_agd.guard.defence import Defence
from exaid_agd.guard.fitting import tried_contents
from exaid_agd.guard.steps import MIXTURE, FitAttack, fit_detector
from exaid_agd.seeding import derive_seed, make_key

LEAK_SIGMAS = 4


@dataclass(frozen=True)
class Attempts:
    rows: Tensor  # In the test split.
    attacked: Attacked
    metrics: dict[str, float]


class Trial:
    def __init__(self, job: Job, store: Store) -> None:
        self.job, self.store, self.setting = job, store, load_setting(job, store)
        self.classifier, splits = self.setting.classifier, self.setting.splits
        self.test = splits["test"]
        # Remembered directions carry the rounding of the batch that they were first computed in,
        # so a stage starts without them: its result must not depend on which job ran before.
        self.cache = store.within(
            self.classifier.memory.clear,
            classifier=self.classifier.fingerprint,
            architecture=[job.model.name, job.model.code],
            precision=job.precision,
            device=job.device,
        )
        key = make_key(job.seed)
        self.data = FitData(splits["reference"], splits["fit"], (), key, job.seed, self.cache)
        if not job.model.recipe:
            self._check_weights()

    @cached_property
    def defence(self) -> Defence:
        return self._defence_by(self.job.detector)

    @cached_property
    def attempts(self) -> Attempts:
        threat, seed, classifier = self.job.threat, self.job.seed, self.classifier
        attack, chosen = self._armed(threat), is_correct(classifier, self.test, self.cache)
        chosen[threat.most_images or len(chosen) :] = False
        if isinstance(attack, Imported):
            attack, listed = attack.matched(self.test, self.setting.test_rows)
            chosen &= listed
        rows, metrics = chosen.nonzero()[:, 0], dict[str, float]()
        if isinstance(attack, AdaptiveAttack) and threat.best_of:
            others = [self._opponent(self._defence_by(other)) for other in threat.others]
            result, metrics = best_of(
                attack, others, self.defence, self.test[rows], seed, self.cache, threat.longer
            )
        else:
            result = run_attack(classifier, attack, self.test[rows], seed, self.cache)
        if threat.jpeg:
            saved = run_attack(classifier, threat.jpeg, result.images, seed, self.cache)
            result = Attacked(saved.images, saved.success & result.success)
        return Attempts(rows, result, metrics)

    def guard(self) -> Contents:
        """The measured detector as a guard's contents, with the test split on its card."""
        sizes = {
            name.replace("test", "held_out"): len(s) for name, s in self.setting.splits.items()
        }
        used = DataUsed(sum(sizes.values()), 0, sizes, labelled=True, insisted=False)
        return tried_contents(self.defence, self.data, self.test, self.job.data.preprocessing, used)

    def _defence_by(self, detector: Detector) -> Defence:
        job, data = self.job, self.data
        attacks: tuple[FitAttack, ...] = MIXTURE
        if job.fit_threat:
            share = min(1.0, (job.fit_threat.most_images or math.inf) / len(data.clean))
            attacks = (FitAttack(self._armed(job.fit_threat), 0.0, share),)
        fitted = fit_detector(detector, self.classifier, data, attacks)
        images = self.setting.splits["calibration"]
        return Defence.calibrated(fitted, images, data.key, job.fpr, self.cache)

    def _armed(self, threat: Threat) -> Attack:
        """The attack, with the second model or the guard that it aims at."""
        attack = threat.attack
        if isinstance(attack, AdaptiveAttack):
            return replace(attack, opponent=self._opponent(self.defence))
        if isinstance(attack, Transfer) and threat.source:
            # The references are the one large split that the classifier has never seen.
            learning = (derive_seed(self.job.seed, "transfer"), self.data.reference)
            source, _ = build_classifier(
                self.job, threat.source, *learning, self.setting.classes, self.store
            )
            return replace(attack, source=source)
        return attack

    def _opponent(self, defence: Defence) -> Opponent:
        detector, threshold = (
            defence.detector,
            [digest([defence.calibration.clean.scores]), self.job.fpr],
        )
        opponent = defence.opponent(key_of([detector, detector.state_digest(""), threshold]))
        # A detector without a stand-in says so now, before any attack is run.
        opponent.surrogate(self.classifier.prepare(self.data.clean.pixels[:1]))
        return opponent

    def _check_weights(self) -> None:
        """Weights that saw more rows than were declared do far better on those than on the test."""

        def hits(images: ImageSet) -> Tensor:
            return is_correct(self.classifier, images, self.cache).double()

        fit, test = hits(self.data.clean), hits(self.test)
        pooled = torch.cat([fit, test]).mean()
        deviation = (pooled * (1 - pooled) * (1 / len(fit) + 1 / len(test))).sqrt()
        require(
            fit.mean() - test.mean() <= LEAK_SIGMAS * deviation,
            f"The weights get {fit.mean():.1%} of the fitting images right, but {test.mean():.1%} "
            "of the test images, so they were probably trained on the former. Set "
            "dataset.rows.train to the rows that they saw, and pin the other splits elsewhere or "
            "set them to null.",
        )
