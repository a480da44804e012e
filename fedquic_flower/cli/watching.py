"""What the commands that apply a model share: arguments, progress, signals and output."""

import argparse
import atexit
import ctypes
import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from fedquic_flower.cli.options import reading_settings
from fedquic_flower.errors import FedQuicError

if TYPE_CHECKING:
    from fedquic_flower.edge.monitor import Estimates, Monitor
    from fedquic_flower.traffic.link import Progress

_LOOPBACK = "127.0.0.1"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 32 << 20, _M_MMAP_THRESHOLD: 16 << 20, _M_ARENA_MAX: 1}


def add_model_and_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file from `fedquic train`")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a capture, a packet table, a folder, or - for a pipe",
    )


def add_blind_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--blind", action="store_true", help="take the link as one stream, as inside a tunnel"
    )


def add_watching_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model-only", action="store_true", help="never let a handshake override the model"
    )
    parser.add_argument(
        "--format",
        choices=("csv", "jsonl"),
        help="CSV, or JSON Lines (default: jsonl if the output is named *.jsonl, else csv)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write the rows here, not to stdout"
    )
    parser.add_argument(
        "--metrics",
        type=_address,
        metavar="[HOST:]PORT",
        help=f"serve Prometheus metrics (default host: {_LOOPBACK})",
    )


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65_536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, or a host and a port")
    return host.strip("[]") or _LOOPBACK, int(port)


def tune_process() -> None:
    """Call before NumPy loads."""
    # The products are small, and idle BLAS threads spin on a core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Searching the imported modules for garbage, again and again and at exit, finds none.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Freed arrays are reused by both threads, not handed back to the system and faulted in anew.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # glibc's
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def refuse_overwriting(arguments: argparse.Namespace, *outputs: Path | None) -> None:
    """Raise an error if an output is a file that the command reads, or holds a capture."""
    from fedquic_flower.traffic.capture.formats import format_of
    from fedquic_flower.traffic.inputs import STDIN, find_inputs

    named = (arguments.model, arguments.names, getattr(arguments, "policy", None))
    paths = [*find_inputs(arguments.inputs), *(Path(name) for name in named if name)]
    read = [os.fstat(0) if path == STDIN else path.stat() for path in paths]
    given = [output for output in outputs if output]
    if len({output.resolve() for output in given}) < len(given):
        raise FedQuicError(f"{given[0]} is named for two outputs")
    for output in given:
        if not output.parent.is_dir():
            raise FedQuicError(f"{output}: its folder does not exist")
        if output.is_file():
            if any(os.path.samestat(output.stat(), status) for status in read):
                raise FedQuicError(f"{output} is also an input; write to another file")
            with output.open("rb") as file:
                if format_of(file.read(16)):  # as in `-o *.pcap`
                    raise FedQuicError(f"{output} holds a capture; write to another file")


def writes_json(arguments: argparse.Namespace) -> bool:
    named_so = arguments.output and arguments.output.suffix.lower() in (".jsonl", ".ndjson")
    return arguments.format == "jsonl" if arguments.format else bool(named_so)


@contextmanager
def open_output(path: Path | None, is_live: bool) -> Iterator[TextIO]:
    """A run on recorded traffic replaces an earlier result only once it has succeeded."""
    if path is None:
        yield sys.stdout
    elif is_live or not path.is_file():
        with path.open("w", encoding="utf-8") as file:
            yield file
    else:
        path = path.resolve()
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with draft.open("w", encoding="utf-8") as file:
                draft.chmod(path.stat().st_mode)
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def progress_bar(rows_on_stdout: bool) -> Iterator["Progress | None"]:
    """Show the bytes read on a terminal, unless rows are scrolling past on it."""
    if not sys.stderr.isatty() or (rows_on_stdout and sys.stdout.isatty()):
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit="B", unit_scale=True, leave=False, delay=0.5) as bar:

        def show(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


def open_monitor(arguments: argparse.Namespace, stack: ExitStack, blind: bool) -> "Monitor":
    """On a pipe, Ctrl-C or a request to end closes the last windows; a second ends at once."""
    from fedquic_flower.edge.monitor import Monitor

    monitor = Monitor(
        arguments.model,
        arguments.inputs,
        reading_settings(arguments),
        blind=blind,
        model_only=arguments.model_only,
        on_progress=stack.enter_context(progress_bar(arguments.output is None)),
    )

    def stop(number: int, frame: Any) -> None:
        signal.signal(number, signal.default_int_handler)
        monitor.stop()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            handler = stop if monitor.is_live else signal.default_int_handler
            stack.callback(signal.signal, number, signal.signal(number, handler))
    return monitor


def with_metrics(
    monitor: "Monitor", address: tuple[str, int] | None, stack: ExitStack
) -> Iterator["Estimates"]:
    """Return the monitor's estimates, which also go to a metrics server if one is asked for."""
    if address is None:
        return iter(monitor)
    from fedquic_flower.edge.metrics import serve_metrics

    return map(stack.enter_context(serve_metrics(monitor, *address)).record, monitor)
