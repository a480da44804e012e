"""Time the whole `fedquic shares` process beside NFStream and tshark, and measure its memory."""

import argparse
import csv
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import captures
from bench.processes import Run, measure

TIMES_NFSTREAM = 10
SMALL_FILE_SECONDS = 2
MEGABYTES = 500

# Its other settings stay as shipped, with which it uses every core.
_NFSTREAM = """
import sys, nfstream
flows = nfstream.NFStreamer(source=sys.argv[1], statistical_analysis=True)
print(sum(flow.bidirectional_packets for flow in flows))
"""
_TSHARK_FIELDS = (
    "frame.time_epoch frame.len udp.stream tcp.stream tls.handshake.extensions_server_name"
)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark-reading", description=__doc__)
    parser.add_argument("model", type=Path, help="a model.safetensors")
    parser.add_argument(
        "--requet", type=Path, required=True, help="the folder of Requet's captures"
    )
    parser.add_argument(
        "--packets",
        type=int,
        default=20_000_000,
        help="in each capture (default: %(default)s); the pipe gets ten times as many, and a "
        "twentieth as many are given to tshark and made into one-packet flows",
    )
    parser.add_argument(
        "--nfstream-python",
        type=Path,
        help="a Python that has NFStream (default: install it in a temporary environment)",
    )
    return parser.parse_args()


def _install_nfstream(folder: Path) -> Path:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", "nfstream"], check=True)
    return folder / "bin" / "python"


def _packets_in_shares(run: Run) -> int:
    return sum(int(row["packets"]) for row in csv.DictReader(run.output.splitlines()))


def _show(tool: str, given: int, counted: int, run: Run) -> float:
    """Print a run, and return its packets a second."""
    if counted < 0.98 * given:  # a few of Requet's frames are not IP
        raise SystemExit(f"{tool} accounted for only {counted:,} of {given:,} packets")
    rate = given / run.seconds
    print(
        f"  {tool:<9}{given:>12,} packets {run.seconds:8.2f} s {run.cpu_seconds:8.2f} CPU s "
        f"{rate / 1e6:7.2f} million/s",
        flush=True,
    )
    return rate


def _verdict(claim: str, holds: bool) -> bool:
    print(f"  {claim}: {'met' if holds else 'MISSED'}", flush=True)
    return holds


def _race(shares: Sequence[str | Path], peer: Path, capture: Path, packets: int) -> bool:
    runs = [measure([*shares, capture]) for _ in range(3)]
    run = statistics.median_low(runs)
    ours = _show("fedquic", packets, _packets_in_shares(run), run)
    run = measure([peer, "-c", _NFSTREAM, capture])
    theirs = _show("NFStream", packets, int(run.output), run)
    if shutil.which("tshark"):
        fields = [word for field in _TSHARK_FIELDS.split() for word in ("-e", field)]
        part = packets // 20
        run = measure(["tshark", "-n", "-r", capture, "-c", str(part), "-T", "fields", *fields])
        _show("tshark", part, run.output.count("\n"), run)
    else:
        print("  tshark is not installed")
    claim = f"{ours / theirs:.1f} times NFStream's rate (target {TIMES_NFSTREAM})"
    return _verdict(claim, ours >= TIMES_NFSTREAM * theirs)


def _memory(case: str, packets: int, run: Run) -> bool:
    if (counted := _packets_in_shares(run)) < packets:
        raise SystemExit(f"fedquic accounted for only {counted:,} of {packets:,} packets")
    claim = f"{packets:,} {case}: {run.peak_megabytes:.0f} MB (target {MEGABYTES})"
    return _verdict(claim, run.peak_megabytes < MEGABYTES)


def main() -> int:
    arguments = _parse()
    packets = arguments.packets
    shares = [Path(sys.executable).with_name("fedquic"), "shares", arguments.model]
    print(f"{len(os.sched_getaffinity(0))} cores; fedquic's times are the median of three runs")
    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder) / "capture.pcap"
        measure([*shares, captures.write(capture, captures.busy_link(10_000))])  # compiles
        print("A small synthetic capture, after the first run")
        seconds = measure([*shares, capture]).seconds
        claim = f"{seconds:.2f} s (target {SMALL_FILE_SECONDS})"
        met = [_verdict(claim, seconds < SMALL_FILE_SECONDS)]

        peer = arguments.nfstream_python or _install_nfstream(Path(folder) / "peers")
        version = measure([peer, "-c", "import nfstream; print(nfstream.__version__)"]).output
        busy = (
            f"A synthetic link: {captures.CONCURRENT_FLOWS:,} concurrent flows, with "
            f"{captures.HANDSHAKES_PER_SECOND:,} handshakes (half QUIC, half TLS) in each second "
            f"of {captures.PACKETS_PER_SECOND:,} packets"
        )
        for title, blocks in (
            ("Requet's captures, repeated", captures.requet(arguments.requet, packets)),
            (busy, captures.busy_link(packets)),
        ):
            print(f"{title}; NFStream {version.strip()} with statistics on", flush=True)
            met.append(_race(shares, peer, captures.write(capture, blocks), packets))

        print("Peak memory, on synthetic traffic", flush=True)
        run = measure([*shares, "-"], captures.busy_link(10 * packets))
        met.append(_memory("packets from a pipe", 10 * packets, run))
        run = measure([*shares, captures.write(capture, captures.one_packet_flows(packets // 20))])
        met.append(_memory("one-packet flows", packets // 20, run))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
