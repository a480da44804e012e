"""Bytes from a file or a pipe, gunzipped if need be, without waiting for a full buffer."""

import contextlib
import fcntl
import os
import select
import stat
import zlib
from pathlib import Path

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.inputs import STDIN

IDLE_SECONDS = 0.1
_PIPE_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_BLOCK = 1 << 16
_MAGIC_BYTES, _HEAD_BYTES = 16, 512


class Stream:
    """An open input. Until `keep_nothing`, it keeps what it gives, so a pipe can be probed."""

    def __init__(self, path: Path) -> None:
        self.name = "standard input" if path == STDIN else str(path)
        try:
            # Without O_NONBLOCK, opening a FIFO would wait for its writer.
            descriptor = os.dup(0) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise FedQuicError(f"{self.name}: {error.strerror}") from None
        self._file = os.fdopen(descriptor, "rb", buffering=0)
        if self._file.isatty():
            self.close()
            raise FedQuicError(f"{self.name} is a terminal; pipe a capture into it")
        status = os.fstat(descriptor)
        self.is_pipe = not stat.S_ISREG(status.st_mode)
        self.is_once_only = self.is_pipe or path == STDIN
        self.size = None if self.is_pipe else status.st_size
        self.identity = status.st_dev, status.st_ino
        if self.is_pipe and hasattr(fcntl, "F_SETPIPE_SZ"):
            with contextlib.suppress(OSError):  # a socket, or above this user's allowance
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self.bytes_read = 0  # before gunzipping
        self.ended_early = False  # inside a gzip member
        self._kept: bytearray | None = bytearray()
        self._again = bytearray()
        self._gunzip: zlib._Decompress | None = None
        self._zipped = b""

    def close(self) -> None:
        self._file.close()

    def head(self) -> bytes | None:
        """Return the first bytes of the content and leave them unread; None if still to come."""
        head, filled = memoryview(bytearray(_HEAD_BYTES)), 0
        size: int | None = 0
        while filled < _MAGIC_BYTES and (size := self.read_into(head[filled:])):
            filled += size
        self.replay()
        if size is None:
            return None
        if head[:2] == _GZIP_MAGIC and self._gunzip is None:
            self._zipped, self._again = bytes(self._again), bytearray()
            self._gunzip = zlib.decompressobj(wbits=31)
            return self.head()
        return bytes(head[:filled])

    def wait_for_head(self) -> bytes:
        while (head := self.head()) is None:
            pass
        return head

    def replay(self) -> None:
        """Go back to the start of the content, unless it is no longer kept."""
        if self._kept is not None:
            self._again, self._kept = self._kept + self._again, bytearray()

    def keep_nothing(self) -> None:
        self._kept = None

    def read_into(self, view: memoryview, wait: float = IDLE_SECONDS) -> int | None:
        """Return the number of bytes read: 0 at the end, None if none came within `wait`."""
        size: int | None
        if self._again:
            size = min(len(view), len(self._again))
            view[:size] = self._again[:size]
            del self._again[:size]
        else:
            size = (self._read_zipped if self._gunzip else self._read_plain)(view, wait)
        if size and self._kept is not None:
            self._kept += view[:size]
        return size

    def _read_plain(self, view: memoryview, wait: float) -> int | None:
        if self.is_pipe and not self._poll.poll(wait * 1000):
            return None
        try:
            size = self._file.readinto(view)
        except OSError as error:
            raise FedQuicError(f"{self.name}: {error.strerror}") from None
        self.bytes_read += size or 0
        return size

    def _read_zipped(self, view: memoryview, wait: float) -> int | None:
        assert self._gunzip is not None
        while True:
            if self._gunzip.eof:  # zeros may pad a member, and another may follow
                self._zipped = self._zipped.lstrip(b"\0")
                if self._zipped:
                    self._gunzip = zlib.decompressobj(wbits=31)
            if not self._gunzip.eof:
                try:
                    content = self._gunzip.decompress(self._zipped, len(view))
                except zlib.error as error:
                    raise FedQuicError(f"{self.name}: damaged gzip data ({error})") from None
                gunzip = self._gunzip
                self._zipped = gunzip.unused_data if gunzip.eof else gunzip.unconsumed_tail
                if content:
                    view[: len(content)] = content
                    return len(content)
            if not self._zipped:
                block = memoryview(bytearray(_GZIP_BLOCK))
                if not (size := self._read_plain(block, wait)):
                    self.ended_early = size == 0 and not self._gunzip.eof
                    return size
                self._zipped = bytes(block[:size])
