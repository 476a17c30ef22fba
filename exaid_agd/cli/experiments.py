"""The Hydra application behind `python -m exaid_agd`."""

import logging
import re
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from exaid_agd.cli.catalogue import CONF
from exaid_agd.cli.sweeper import plain_config
from exaid_agd.errors import InputError
from exaid_agd.experiment.run import run_job

log = logging.getLogger(__name__)


def task(config: DictConfig) -> None:
    settings = HydraConfig.get()
    try:
        run_job(plain_config(config), Path(settings.runtime.output_dir))
    except Exception as error:
        log.error(
            "Job %s failed: %s",
            settings.job.num,
            error,
            exc_info=not isinstance(error, InputError | OSError),
        )
        raise


def for_hydra(argument: str) -> str:
    """Let `noise=8/255` name a budget, and leave settings for the job to check: Hydra would check
    them against the default detector or attack only, and not list the valid ones."""
    argument = re.sub(r"^noise=(?=[\d.])", "noise.epsilon=", argument)
    return re.sub(
        r"^(?=(dataset|model|attack|detector|paths|weights|scale\.attacks)\.)", "++", argument
    )


def main() -> None:
    sys.argv[1:] = map(for_hydra, sys.argv[1:])
    sys.path.append(str(CONF))  # For conf/hydra_plugins.
    hydra.main(config_path=str(CONF), config_name="config")(task)()
