"""The `exaid-agd` command's arguments and exit codes. Torch is imported only to do work."""

import argparse
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from exaid_agd.errors import InputError
from exaid_agd.text import printable

CLEAN, FLAGGED, NOT_JUDGED, INTERRUPTED = 0, 1, 2, 130
RESEARCH_COMMANDS = ("report", "cache", "list", "dashboard")
UNSEEN = (
    "Use images that the classifier was never trained on, such as its validation set: the "
    "false-alarm rate does not hold if you pass the training folder."
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="exaid-agd",
        description="Guard an image classifier against adversarial images.",
        epilog="For experiments, run: python -m exaid_agd +experiment=quickstart",
    )
    parser.add_argument("--version", action="version", version=version("exaid-agd"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, more: str = "") -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}. {more}"
        return commands.add_parser(name, help=summary, description=description)

    _fit_arguments(command("fit", "fit and calibrate a guard for a classifier", UNSEEN))
    _scan_arguments(
        command(
            "scan",
            "judge image files",
            "Exit code 0: all clean; 1: something was flagged; 2: something could not be judged.",
        )
    )
    _calibrate_arguments(
        command(
            "calibrate",
            "change a guard's false-alarm rate or calibration images",
            f"Images that the guard was fitted on are left out. {UNSEEN}",
        )
    )
    command("card", "show how a guard did on held-out images").add_argument("guard", type=Path)
    report = command("report", "write report.html and results.csv for the experiments in a folder")
    report.add_argument("folder", type=Path, metavar="RUNS_FOLDER")
    report.add_argument(
        "--compare", nargs=2, metavar="DETECTOR", help="add a paired test of two detectors' AUROC"
    )
    _cache_arguments(
        command("cache", "show what takes space in the experiments' cache, or prune it")
    )
    command("list", "name every experiment, detector, attack, model and dataset")
    dashboard = command("dashboard", "create a W&B workspace for the experiments' runs")
    dashboard.add_argument("--entity", required=True, help="your W&B user or team")
    dashboard.add_argument("--project", default="exaid_agd")
    return parser


def _fit_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, metavar="SPEC", help="a timm name, or package.module:factory")
    add("--weights", type=Path, metavar="FILE", help="safetensors, or a weights-only checkpoint")
    add(
        "--images", required=True, type=Path, metavar="FOLDER", help="flat, or one folder per class"
    )
    add("--out", required=True, type=Path, metavar="GUARD", help="the guard file to write")
    add(
        "--detector",
        default="fused",
        metavar="NAME",
        help="fused (the default), another that `exaid-agd list` names, or package.module:Class",
    )
    add("--fpr", type=float, default=0.05, help="the false-alarm rate (default: 0.05)")
    for name in ("mean", "std"):
        add(
            f"--{name}",
            type=float,
            nargs="+",
            help=f"the model's input {name}: one, or per channel",
        )
    add(
        "--size",
        type=int,
        nargs="+",
        metavar="N",
        help="the model's input: a side, or height width",
    )
    add(
        "--crop",
        type=float,
        help="keep this middle share of the shorter side, instead of squashing",
    )
    add("--seed", type=int, help="makes the fit repeatable, and the guard's key guessable")
    _image_options(parser)
    _precision_option(parser)


def _scan_arguments(parser: argparse.ArgumentParser) -> None:
    _guard_arguments(parser)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="files or folders")
    formats = parser.add_mutually_exclusive_group()
    for name, summary in (("json", "JSON Lines"), ("csv", "CSV")):
        formats.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"print {summary}"
        )
    parser.set_defaults(format="table")
    parser.add_argument(
        "--pictures", type=Path, metavar="FOLDER", help="draw each flagged image's explanation here"
    )


def _calibrate_arguments(parser: argparse.ArgumentParser) -> None:
    _guard_arguments(parser)
    add = parser.add_argument
    add("--images", type=Path, metavar="FOLDER", help="new calibration images")
    add("--fpr", type=float, help="a new false-alarm rate")
    add("--out", type=Path, metavar="GUARD", help="write here, and leave the guard as it is")
    _image_options(parser)


def _cache_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, nargs="?", default=Path("runs"), metavar="RUNS_FOLDER")
    add("--prune", action="store_true", help="remove idle entries, but no trained classifier")
    add(
        "--days", type=float, default=30, help="how long an entry must have been idle (default: 30)"
    )
    add("--stage", nargs="+", default=[], metavar="NAME", help="prune these stages only")


def _guard_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("guard", type=Path, metavar="GUARD")
    add("--model", metavar="SPEC", help="needed for your own code: a guard file imports nothing")
    add("--weights", type=Path, metavar="FILE", help="if the weights file has moved")
    add("--detector", metavar="NAME", help="needed for a plug-in detector")
    _precision_option(parser)


def _image_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--classes",
        type=Path,
        metavar="FILE",
        help="the class names in the order of the model's outputs, one per line. Without it, class "
        "folders are output numbers, or there is one per output in sorted order",
    )
    add("--max-images", type=int, metavar="N", help="use a random sample of at most this many")
    add(
        "--insist", action="store_true", help="go on despite low accuracy or signs of training data"
    )


def _precision_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        default="auto",
        help="of gradients; auto is bfloat16 where the hardware has it",
    )


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    log = logging.getLogger("exaid_agd")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        home = "research" if options.command in RESEARCH_COMMANDS else "commands"
        commands = importlib.import_module(f"exaid_agd.cli.{home}")
        code: int = getattr(commands, options.command.replace("list", "list_names"))(options)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
    except (InputError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
    except Exception:  # Python's own exit code, 1, would read as "flagged".
        traceback.print_exc()
    finally:
        log.removeHandler(handler)
    return NOT_JUDGED
