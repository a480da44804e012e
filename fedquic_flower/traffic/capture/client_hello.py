"""Putting a ClientHello together from pieces in any order, and finding its server name.

A hello is an array of uint16: 0 where a byte is still missing, and 0x100 plus the byte elsewhere.
"""

import numpy as np

from fedquic_flower.traffic.capture.kernels import brief_kernel, step, u8

UNFINISHED, NAMELESS = -1, 0
MAX_NAME_BYTES = 255
_PRESENT = 0x100
_PING, _ACK, _ACK_WITH_ECN, _CRYPTO, _GOOGLE_CRYPTO = 1, 2, 3, 6, 8
_HANDSHAKE_RECORD, _CLIENT_HELLO, _SERVER_NAME = 0x16, 1, 0


@step
def _number(hello: np.ndarray, at: int, size: int) -> int:
    """Return the big-endian number at `at`, or a negative one if any of it is missing."""
    if at < 0 or at + size > len(hello):
        return -len(hello)
    number = 0
    for byte in range(at, at + size):
        if not hello[byte]:
            return -len(hello)
        number = number << 8 | u8(hello, byte) & 0xFF
    return number


@step
def _find_name(hello: np.ndarray, name: np.ndarray) -> int:
    """Copy out the name (RFC 8446, 4.1.2; RFC 6066, 3). Gaps in other fields do no harm."""
    kind, size = _number(hello, 0, 1), _number(hello, 1, 3)
    if kind != _CLIENT_HELLO or size < 0:
        return UNFINISHED if kind < 0 or size < 0 else NAMELESS
    at, end = 38, min(4 + size, len(hello))
    for length_bytes in (1, 2, 1):  # the session ID, cipher suites and compression methods
        size = _number(hello, at, length_bytes)
        if size < 0:
            return UNFINISHED
        at += length_bytes + size
    at += 2
    while at + 4 <= end:
        extension = _number(hello, at, 4)
        if extension < 0:
            return UNFINISHED
        if extension >> 16 == _SERVER_NAME:
            size = _number(hello, at + 6, 3)  # the name's type, 0 for a host, and its length
            if size < 0:
                return UNFINISHED
            if size > min(MAX_NAME_BYTES, end - at - 9):
                return NAMELESS
            for byte in range(size):
                if not hello[at + 9 + byte]:
                    return UNFINISHED
                name[byte] = hello[at + 9 + byte]
            return size
        at += 4 + (extension & 0xFFFF)
    return NAMELESS


@step
def _place(hello: np.ndarray, offset: int, data: np.ndarray, at: int, size: int) -> None:
    for byte in range(min(size, len(data) - at, len(hello) - offset)):
        hello[np.uint64(offset + byte)] = _PRESENT | u8(data, at + byte)


@step
def _varint(frames: np.ndarray, at: int) -> tuple[int, int]:
    """Return a variable-length integer (RFC 9000, 16), capped, and where it ends."""
    if at >= len(frames):
        return 0, at + 1
    end, number = at + (1 << (u8(frames, at) >> 6)), u8(frames, at) & 0x3F
    for byte in range(at + 1, min(end, len(frames))):
        number = min(number << 8 | u8(frames, byte), 1 << 32)
    return number, end


@brief_kernel
def add_quic_frames(hello: np.ndarray, frames: np.ndarray, name: np.ndarray) -> int:
    """Add an Initial's CRYPTO frames; return the name's length, NAMELESS or UNFINISHED."""
    at = 0
    while at < len(frames):
        kind, at = u8(frames, at), at + 1
        if kind <= _PING:  # or padding
            continue
        if kind in (_CRYPTO, _GOOGLE_CRYPTO):
            offset, at = _varint(frames, at)
            size, at = _varint(frames, at)
            _place(hello, offset, frames, at, size)
            at += size
        elif kind in (_ACK, _ACK_WITH_ECN):
            for _ in range(3):  # the largest number, the delay, then the count of ranges
                ranges, at = _varint(frames, at)
            for _ in range(1 + 2 * min(ranges, len(frames)) + 3 * (kind - _ACK)):
                at = _varint(frames, at)[1]
        else:
            break
    return _find_name(hello, name)


@brief_kernel
def add_tcp_segment(
    stream: np.ndarray, offset: int, payload: np.ndarray, hello: np.ndarray, name: np.ndarray
) -> int:
    """Add a segment to a stream of TLS records, and return as above. `hello` is scratch space."""
    _place(stream, offset, payload, 0, len(payload))
    at = filled = 0
    while _number(stream, at, 1) == _HANDSHAKE_RECORD and _number(stream, at + 3, 2) >= 0:
        size = min(_number(stream, at + 3, 2), len(stream) - at - 5)
        for byte in range(size):
            hello[np.uint64(filled + byte)] = stream[np.uint64(at + 5 + byte)]
        at, filled = at + 5 + size, filled + size
    for byte in range(filled, len(hello)):
        hello[np.uint64(byte)] = 0
    return _find_name(hello, name)
