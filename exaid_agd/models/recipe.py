"""How a network is trained, as plain values."""

from dataclasses import dataclass

from exaid_agd.errors import require_between, require_count


@dataclass(frozen=True)
class Recipe:
    """SGD with Nesterov momentum, under a rate that rises and then falls linearly."""

    epochs: int = 24
    batch_size: int = 64
    learning_rate: float = 0.1
    weight_decay: float = 1e-3
    label_smoothing: float = 0.0
    shift: float = 0.125  # The largest random translation, as a share of the shorter side.
    flip: bool = True
    # The share of epochs, from the first, that see crops of 3/4 the side, at 9/16 of the cost.
    cropped_share: float = 0.75
    processes: int = 1  # More than one trains under DDP.

    def __post_init__(self) -> None:
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size, least=2)
        require_count("processes", self.processes)
        require_between("learning_rate", self.learning_rate, 1e-8, 100)
        require_between("weight_decay", self.weight_decay, 0, 1)
        require_between("label_smoothing", self.label_smoothing, 0, 1)
        require_between("cropped_share", self.cropped_share, 0, 1)
        require_between("shift", self.shift, 0, 0.5)
