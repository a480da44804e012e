"""Time each feature through each interface, on a small input and on one ten times larger."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from bench.cases import SHORT, Case, Product

GROWTH = 10
MOST_GROWTH = 12  # in time, with room for noise
_COLUMNS = ("What", "Small input", "Small, s", "Large, s", "Growth", "Small, MB", "Large, MB")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="example: scripts/benchmark --only 'shares|steer' --model model.safetensors",
    )
    parser.add_argument(
        "--only", type=re.compile, default="", metavar="REGEX", help="the rows whose names match"
    )
    parser.add_argument("--model", type=Path, help="the model to apply (default: train one)")
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    parser.add_argument("--seed", type=int, default=1, help="of the inputs and the training")
    return parser.parse_args()


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _time(case: Case, small_only: bool) -> bool:
    """Print the case's row, and tell whether its time grew in step with its input."""
    if case.warm_up:
        case.warm_up()
    else:
        case.run(case.small)
    small = case.run(case.small)
    cells = [case.name, f"{case.small:,} {case.unit}", f"{small.seconds:.2f}"]
    if small_only:
        _print_row(*cells, "", "", f"{small.peak_megabytes:,.0f}", "")
        return True
    large = case.run(GROWTH * case.small)
    growth = large.seconds / small.seconds
    peaks = (f"{run.peak_megabytes:,.0f}" for run in (small, large))
    _print_row(*cells, f"{large.seconds:.2f}", f"{growth:.1f}", *peaks)
    return growth <= MOST_GROWTH


def main() -> int:
    arguments = _parse()
    with tempfile.TemporaryDirectory() as folder:
        product = Product(Path(folder), arguments.seed, arguments.model)
        cases = [case for case in product.cases() if arguments.only.search(case.name)]
        if not cases:
            names = "\n".join(case.name for case in product.cases())
            raise SystemExit(f"no row matches; the rows are:\n{names}")
        print(
            f"Synthetic inputs, {len(os.sched_getaffinity(0))} cores. The large input is {GROWTH} "
            "times the small one, and growth is the ratio of their times.\n"
            "Each time is one whole process, start-up included, once the loops are compiled.\n"
            "MB is peak memory; for training, that of all its processes together.\n"
            f"Rows marked short use `{SHORT}`.\n"
        )
        _print_row(*_COLUMNS)
        _print_row("---", *["---:"] * (len(_COLUMNS) - 1))
        too_steep = [case.name for case in cases if not _time(case, arguments.small)]
    if too_steep:
        print(f"\nTime grew more than {MOST_GROWTH} times: {'; '.join(too_steep)}")
    return 1 if too_steep else 0


if __name__ == "__main__":
    sys.exit(main())
