"""`fedquic reproduce`"""

import argparse
import os

from fedquic_flower.errors import FedQuicError
from fedquic_flower.offline import stay_offline

EXAMPLE = """fedquic reproduce data=ucdavis data.path=pretraining.zip output_dir=tables
  fedquic reproduce seed=0,1 gateways=20"""

_MOST_PROCESSES = 4  # by default: on a real data set, each takes gigabytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="SETTING=VALUE",
        help="as for `fedquic train`; seed takes a list or a range, and is 0 to 4 unless given",
    )
    parser.add_argument(
        "--processes",
        type=int,
        default=min(len(os.sched_getaffinity(0)), _MOST_PROCESSES),
        metavar="N",
        help="how many runs go at once (default here: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.processes < 1:
        raise FedQuicError("--processes must be at least 1")
    stay_offline()
    from fedquic_flower.experiments.reproduce import reproduce

    reproduce(arguments.overrides, arguments.processes)
