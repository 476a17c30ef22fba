"""`make bench`: python -m tests.benchmarks [SUITE ...] [--networks NAME ...]."""

import argparse
import logging
import sys
import warnings

import torch
from tabulate import tabulate

from tests.benchmarks import peers
from tests.benchmarks.baselines import baselines
from tests.benchmarks.guards import guards
from tests.benchmarks.memory import memory
from tests.benchmarks.precision import precision
from tests.benchmarks.racing import DEVICE, PRECISIONS, matmul_flops
from tests.benchmarks.subjects import SUBJECTS, data_folder
from tests.benchmarks.sweeps import sweeps
from tests.benchmarks.training import accuracy, training

PER_NETWORK = {
    suite.__name__: suite
    for suite in (peers.deepshap, peers.agd, peers.pgd, peers.cw, peers.deepfool)
}
OTHERS = {
    suite.__name__: suite
    for suite in (baselines, training, precision, sweeps, memory, guards, accuracy)
}
USUAL = [name for name in PER_NETWORK | OTHERS if name != "accuracy"]


def rows(suite, networks):
    if suite in OTHERS:
        yield from OTHERS[suite]()
        return
    for subject in (SUBJECTS[name]() for name in networks):
        for batch in (1, subject.large):
            yield from PER_NETWORK[suite](subject, batch)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(USUAL)} and accuracy")
    parser.add_argument("--networks", nargs="+", choices=SUBJECTS, default=SUBJECTS)
    options = parser.parse_args()
    if unknown := set(options.suites) - {*PER_NETWORK, *OTHERS}:
        parser.error(f"unknown suites: {', '.join(unknown)}")
    data_folder()
    warnings.simplefilter("ignore")  # The peers warn on every call.
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    torch.manual_seed(0)
    rates = ", ".join(f"{matmul_flops(p) / 1e9:.0f} GFLOPS in {p}" for p in PRECISIONS)
    name = (
        torch.cuda.get_device_name()
        if DEVICE.type == "cuda"
        else f"{torch.get_num_threads()} threads"
    )
    print(f"torch {torch.__version__}, {name}. Matrix products: {rates}.")
    disagreements = 0
    for suite in options.suites or USUAL:
        table = []
        for row in rows(suite, options.networks):
            print(
                *(f"{v:.2f}" if isinstance(v, float) else v for v in row.values()),
                sep=" | ",
                file=sys.stderr,
            )
            table.append(row)
            disagreements += "DISAGREES" in str(row)
        print(f"\n{tabulate(table, 'keys', 'github', floatfmt='.2f')}", flush=True)
    sys.exit(
        f"{disagreements} rows disagree with their peer, or with float32." if disagreements else 0
    )


if __name__ == "__main__":
    main()
