"""The options of every command that reads traffic."""

import argparse
from dataclasses import fields

from fedquic_flower.traffic.settings import ReadSettings


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading traffic")
    group.add_argument(
        "--mtu",
        type=int,
        metavar="BYTES",
        help="a longer packet counts as the segments that it stands for (default: %(default)s)",
    )
    group.add_argument(
        "--max-flows",
        type=int,
        metavar="N",
        help="past this many live flows, the idlest are evicted (default: %(default)s)",
    )
    group.add_argument(
        "--idle-seconds",
        type=float,
        metavar="S",
        help="a flow that is silent for longer has ended (default: %(default)s)",
    )
    group.add_argument(
        "--label-column",
        metavar="NAME",
        help="a table's label column (default: label or service, if there is one)",
    )
    group.add_argument(
        "--names",
        metavar="FILE",
        help="a YAML table from server names to services, in place of the built-in one",
    )
    parser.set_defaults(**vars(ReadSettings.default()))


def reading_settings(arguments: argparse.Namespace) -> ReadSettings:
    return ReadSettings(*(getattr(arguments, field.name) for field in fields(ReadSettings)))
