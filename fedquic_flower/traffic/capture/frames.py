"""A capture's frames, a bufferful at a time."""

import time
from collections.abc import Iterator

import numpy as np

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.capture.formats import FRAME, FormatError, Pcap, Pcapng
from fedquic_flower.traffic.capture.stream import Stream

MAX_FRAMES = 16_384  # at a time
BUFFER_BYTES = 1 << 20  # small enough to stay in the processor's cache
_GATHER_SECONDS = 0.02  # how long a pipe's bytes may wait for more


class FrameReader:
    """Yields (bytes, FRAME rows), both overwritten by the next; no rows if a pipe is idle."""

    def __init__(self, stream: Stream, scanner: Pcap | Pcapng, buffer_bytes: int) -> None:
        self._stream, self._scanner, self._buffer_bytes = stream, scanner, buffer_bytes
        self.cut_short = False

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        buffer, frames = np.empty(self._buffer_bytes, np.uint8), np.empty(MAX_FRAMES, FRAME)
        held = total = 0
        while (size := self._fill(buffer.data[held:])) != 0:
            data, at, before = buffer[: held + (size or 0)], 0, total
            while True:
                try:
                    count, after = self._scanner.scan(data, at, frames)
                except FormatError as error:
                    where = f" (after frame {total:,})" if total else ""
                    raise FedQuicError(f"{self._stream.name}: {error}{where}") from None
                if after == at:
                    break
                at, total = after, total + count
                if count:
                    yield data, frames[:count]
            if total == before:
                yield data, frames[:0]
            held = len(data) - at
            if held == len(buffer):  # one long frame or block; the scanner limits how long
                buffer = np.concatenate([buffer, buffer])
            elif at:
                buffer[:held] = data[at:]
        self.cut_short = held > 0 or self._stream.ended_early

    def _fill(self, view: memoryview) -> int | None:
        filled = self._stream.read_into(view)
        if filled and self._stream.is_pipe:
            deadline = time.monotonic() + _GATHER_SECONDS
            while filled < len(view) and (wait := deadline - time.monotonic()) > 0:
                if not (size := self._stream.read_into(view[filled:], wait)):
                    break
                filled += size
        return filled
