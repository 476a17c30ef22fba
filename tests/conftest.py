import os
from pathlib import Path

import hypothesis
import pytest
import torch

from exaid_agd import Classifier, Guard
from exaid_agd.data.datasets import load_dataset, load_digits
from exaid_agd.data.decode import Preprocessing
from exaid_agd.detectors import FitData
from exaid_agd.detectors.checking import trained_on_digits
from exaid_agd.models.architectures import resnet18
from exaid_agd.models.weights import load_weights
from exaid_agd.seeding import make_key

# Inherited by every process that a test starts.
os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
}
if data := os.environ.get("EXAID_AGD_DATA"):
    os.environ["EXAID_AGD_DATA"] = str(Path(data).resolve())
torch.set_num_threads(1)  # Tests run in parallel instead.
hypothesis.settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None)
hypothesis.settings.load_profile("quick")
SLOWEST_FILES = (
    *("experiments", "detectors", "docs", "any_classifier", "launchers", "shipping"),
    *("adaptive", "survival", "cli", "models", "guard", "plugins", "tracking"),
)


def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOWEST_FILES)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("EXAID_AGD_DATA"):
        pytest.skip("Set EXAID_AGD_DATA to the folder of real images and classifiers.")
    return Path(os.environ["EXAID_AGD_DATA"])


@pytest.fixture(scope="session")
def cifar(shared):
    """From a range of rows to their images."""
    source = load_dataset("cifar10", shared / "cifar10", Preprocessing(32, 32), shared).source
    return lambda start, stop: source.take(torch.arange(start, stop))


@pytest.fixture(scope="session")
def cifar_resnet(shared):
    network = resnet18()
    load_weights(network, shared / "classifiers/resnet18-cifar10.safetensors")
    return network.eval()


@pytest.fixture(scope="session")
def all_digits():
    return load_digits()


@pytest.fixture(scope="session")
def digits():
    """Images that `digits_network` never saw."""
    return trained_on_digits()[1]


@pytest.fixture(scope="session")
def digits_network():
    """About 95% accurate. It takes images normalised with mean 0.3 and std 0.4."""
    return trained_on_digits()[0]


@pytest.fixture(scope="session")
def classifier(digits_network):
    return Classifier(digits_network, 0.3, 0.4, precision="float32")


@pytest.fixture(scope="session")
def fit_data(digits):
    return FitData(digits[:300], digits[300:500], (), make_key(0), 0)


@pytest.fixture(scope="session")
def guard(classifier, digits):
    """Shared, so tests must not change it. It has not seen `digits[600:]`."""
    return Guard.fit(classifier, digits.pixels[:600], digits.labels[:600], seed=0)
