"""Reads a source ahead on a thread of its own, and notes when each batch came."""

import contextlib
import queue
import threading
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple

from fedquic_flower.traffic.packets import Packets

_BATCHES_AHEAD = 8


class Arrival(NamedTuple):
    packets: Packets  # none if a pipe was idle
    asked: int  # when the read began, in Unix nanoseconds
    came: int  # when it ended


def arrivals(source: Iterable[Packets]) -> Generator[Arrival, None, None]:
    """Yield the source's batches, and raise its errors. Closing the iterator ends the thread."""
    ahead: queue.Queue[Arrival | Exception | None] = queue.Queue(_BATCHES_AHEAD)
    unwanted = threading.Event()

    def read() -> None:
        try:
            asked = time.time_ns()
            for packets in source:
                ahead.put(Arrival(packets, asked, time.time_ns()))
                if unwanted.is_set():
                    return
                asked = time.time_ns()
            ahead.put(None)
        except Exception as error:
            ahead.put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while (arrival := ahead.get()) is not None:
            if isinstance(arrival, Exception):
                raise arrival
            yield arrival
    finally:
        unwanted.set()
        with contextlib.suppress(queue.Empty):
            while True:
                ahead.get_nowait()
        reader.join(timeout=1)
