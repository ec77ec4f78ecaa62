"""Command-line options that are common to several commands."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dotmo.operators.base import Operator


def add_operator_arguments(parser: ArgumentParser) -> None:
    """Add --operator, --model, --set, --device and --encoding."""
    source_group = parser.add_mutually_exclusive_group()
    source_group.add_argument("--operator", metavar="NAME", help="a shipped operator: svr, bandpass, drago, ...")
    source_group.add_argument("--model", type=Path, metavar="FILE", help="a model file, or an operator's YAML file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda if available")
    parser.add_argument("--encoding", help="transfer function of the inputs: linear, srgb or a gamma such as 2.2")


def add_bracket_argument(parser: ArgumentParser) -> None:
    """Add --brackets, the number of exposures per image."""
    parser.add_argument(
        "--brackets", type=int, default=1, metavar="N", help="merge each N exposures, in natural order, into one image"
    )


def load_operator(args: Namespace, default_name: str | None = None) -> "Operator":
    """Load the operator that --model or --operator selects, or else `default_name`, with the --set overrides."""
    from dotmo.api import load

    return load(args.model or args.operator or default_name, args.set)
