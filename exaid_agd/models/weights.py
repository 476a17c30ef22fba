"""Loading a state dict from the files that people have, without running code from them."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from exaid_agd.errors import InputError, require
from exaid_agd.models.old_checkpoints import is_old_checkpoint, read_old_checkpoint

# Where training scripts and Lightning put the weights inside a checkpoint.
CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")


def load_weights(network: nn.Module, path: Path) -> None:
    """Keys may share a prefix, such as DataParallel's `module.` or Lightning's `model.`."""
    stored = read_weights(path)
    wanted = network.state_dict()
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    require(needed, "The model has no weights to load.")
    candidates = [n.removesuffix(needed[0]) for n in stored if f".{n}".endswith(f".{needed[0]}")]
    prefixes = [p for p in candidates if all(p + name in stored for name in needed)]
    if not prefixes:
        prefix = min(candidates, key=len, default="")
        missing = [name for name in needed if prefix + name not in stored]
        raise InputError(
            f"{path} does not fit the model: it lacks {len(missing)} of its {len(needed)} tensors, "
            f"such as {missing[0]!r}. Its own keys begin with {list(stored)[:3]}."
        )
    require(len(prefixes) == 1, f"{path} holds several copies of the model, under {prefixes}.")
    prefix = prefixes[0]
    state = {n.removeprefix(prefix): t for n, t in stored.items() if n.startswith(prefix)}
    extra = [n for n in state if n not in wanted and not n.endswith("num_batches_tracked")]
    require(not extra, f"{path} does not fit the model, which has no place for {extra[:3]}.")
    for name in needed:
        require(
            state[name].shape == wanted[name].shape,
            f"{path} does not fit the model: {name} is shaped {tuple(state[name].shape)} in the "
            f"file, and {tuple(wanted[name].shape)} in the model.",
        )
    network.load_state_dict(state, strict=False)


def read_weights(path: Path) -> dict[str, Tensor]:
    require(path.is_file(), f"The weights file {path} does not exist.")
    content: Any
    try:
        if path.suffix.lower() == ".safetensors":
            content = load_file(path)
        elif is_old_checkpoint(path):
            content = read_old_checkpoint(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or is not a weights-only checkpoint. Loading anything else could "
            "run code: save the weights alone, with torch.save(model.state_dict(), path)."
        ) from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} is damaged, or is not a weights file: {error}") from error
    require(isinstance(content, Mapping), f"{path} holds no state dict.")
    inner = next(
        (content[k] for k in CHECKPOINT_KEYS if isinstance(content.get(k), Mapping)), content
    )
    return {str(name): value for name, value in inner.items() if isinstance(value, Tensor)}
