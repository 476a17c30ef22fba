"""What tells one job from every other, however its settings were typed."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from exaid_agd.attacks import AdaptiveAttack, BudgetedAttack
from exaid_agd.experiment.job import Job
from exaid_agd.experiment.parsing import Config, given, settled
from exaid_agd.experiment.store import key_of
from exaid_agd.imports import code_digest

DIGEST = 6  # Characters.
OWN_COLUMN = ("name", "epsilon", "stop", "rounded")


def identify(job: Job, config: Config) -> dict[str, Any]:
    """The attack and the detector. `variant` has their settings that are not defaults."""
    config, attack = settled(config), job.threat.attack
    budgeted = attack if isinstance(attack, BudgetedAttack) else None
    fit_attack = job.fit_attack
    if job.fit_threat and fit_attack != "same":
        fit_attack = str(job.fit_threat.attack)
    defaults = {each.name: each.default for each in fields(attack)} | {"preset": "default"}
    for name in config["scale"]["attacks"].get(attack.name, {}):
        defaults.pop(name, None)
    variant = {
        f"{group}.{key}": value
        for group in ("attack", "detector")
        for key, value in _flattened(config[group])
        if key not in OWN_COLUMN
        and not (value == defaults.get(key) and (group == "attack" or key == "preset"))
    }
    for group in ("attack", "detector"):  # Or a report could mix a plug-in's versions.
        if code := code_digest(config[group]["name"]):
            variant[f"{group}.code"] = code[:DIGEST]
    threat = "adaptive" if isinstance(attack, AdaptiveAttack) else "oblivious"
    return {
        "dataset": job.data.name,
        "model": job.model.name,
        "attack": config["attack"]["name"],
        "noise": budgeted and budgeted.epsilon,
        "stop": budgeted.stop if budgeted else "first",
        "rounded": attack.rounded,
        "threat": "control" if attack.is_control else threat,
        "detector": config["detector"]["name"],
        "fit_attack": fit_attack,
        "seed": job.seed,
        "variant": dict(sorted(variant.items())),
    }


def setting_of(job: Job, config: Config) -> dict[str, Any]:
    """Everything else that decides the result."""
    config = settled(config)
    kept = {group: config[group] for group in ("dataset", "model", "scale", "fpr", "paired_clean")}
    resolved = {"dataset.path": job.data.path, "model.weights": job.model.weights}
    paths = {key: str(path) for key, path in given(resolved).items()}
    # These change when a file is replaced in place.
    data, model = [job.data.code, job.data.path], [job.model.code, job.model.weights]
    paths |= {"dataset.files": key_of(data)[:DIGEST], "model.files": key_of(model)[:DIGEST]}
    return dict(_flattened(kept)) | paths | {"precision": job.precision}


def as_overrides(settings: Config) -> list[str]:
    """As they would be typed."""
    return [f"{key}={_typed(value)}" for key, value in settings.items()]


def _typed(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flattened(section: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in given(section).items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
