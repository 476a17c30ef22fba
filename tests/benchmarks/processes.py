"""Running a command as a user would, and watching its time and memory."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

COMMAND = Path(sys.executable).with_name("exaid-agd")
# A child's peak counts what it shared with its parent at the fork, so a small parent starts it.
WATCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(code)
"""


@dataclass
class Finished:
    seconds: float
    megabytes: float
    lines: list[str]
    stamps: list[float]  # When each line arrived.


def watch(*command, codes=(0,)):
    command = [sys.executable, "-S", "-c", WATCHER, *map(str, command)]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        stamped = [(line.rstrip(), time.perf_counter() - start) for line in process.stdout]
    if process.returncode not in codes:
        raise subprocess.CalledProcessError(process.returncode, command[4:])
    lines, stamps = (list(column) for column in zip(*stamped, strict=True))
    return Finished(stamps.pop(), float(lines.pop()), lines, stamps)


def measure(name, value, target="", agrees=True):
    return {"Measure": name, "Value": value + ("" if agrees else " DISAGREES"), "Target": target}
