"""Server names, from TLS ClientHellos in TCP or QUIC, and from early Google QUIC's CHLO."""

import struct
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from fedquic_flower.traffic.capture.initials import Q050, Initial, Keys, crypto_frames, find_initial
from fedquic_flower.traffic.capture.signs import MAX_HELLO_BYTES

MAX_UNFINISHED = 2048  # hellos; past this, the oldest is given up
_MAX_FINISHED = 16_384
_MAX_PIECES = 256
_MAX_NAME_BYTES = 255
_MAX_CHLO_TAGS = 128
NAMELESS = b""  # the hello has no name, or is no hello


def client_hello_name(hello: bytes) -> bytes | None:
    """Return the name in a ClientHello (RFC 8446, 4.1.2), or None if it may be yet to come."""
    try:
        if hello[0] != 1 or hello[4] != 3:
            return NAMELESS
        end = 4 + int.from_bytes(hello[1:4])
        at = 39 + hello[38]  # after the session ID
        at += 2 + (hello[at] << 8 | hello[at + 1])  # the cipher suites
        at += 3 + hello[at]  # the compression methods, and the extensions' length
        while at < end:
            if hello[at + 1] or hello[at]:
                at += 4 + (hello[at + 2] << 8 | hello[at + 3])
                continue
            size = hello[at + 7] << 8 | hello[at + 8]  # RFC 6066, 3
            if hello[at + 6] or size > _MAX_NAME_BYTES or at + 9 + size > end:
                break
            return hello[at + 9 : at + 9 + size] if at + 9 + size <= len(hello) else None
    except IndexError:
        return None
    return NAMELESS


def chlo_name(payload: bytes) -> bytes | None:
    """Return the name in a CHLO: a list of tags, each with the end of its value, then values."""
    at = payload.find(b"CHLO") + 8
    count = int.from_bytes(payload[at - 4 : at - 2], "little")
    values = at + 8 * count
    if at < 8 or count > _MAX_CHLO_TAGS or values > len(payload):
        return None
    start = 0
    for tag, end in struct.iter_unpack("<4sI", payload[at:values]):
        if tag == b"SNI\0" and end - start <= _MAX_NAME_BYTES and values + end <= len(payload):
            return payload[values + start : values + end]
        start = end
    return None


def _without_records(stream: bytes) -> bytes:
    """Return what the leading TLS handshake records hold."""
    parts, at = [], 0
    while at + 5 < len(stream) and stream[at] == 0x16:
        start, at = at + 5, at + 5 + (stream[at + 3] << 8 | stream[at + 4])
        parts.append(stream[start:at])
    return b"".join(parts)


class _Pieces:
    """The parts of one hello, which may come in any order, overlap or repeat."""

    __slots__ = ("_parts", "_room", "keys")

    def __init__(self) -> None:
        self._parts: dict[int, bytes] = {}
        self._room = MAX_HELLO_BYTES
        self.keys: Keys | None = None

    def add(self, offset: int, part: bytes) -> None:
        known = len(self._parts.get(offset, b""))
        part = part[: known + self._room]
        if len(part) > known and offset < MAX_HELLO_BYTES and len(self._parts) < _MAX_PIECES:
            self._parts[offset] = part
            self._room -= len(part) - known

    def start(self) -> bytes:
        """Return the hello up to its first gap."""
        joined = b""
        for offset in sorted(self._parts):
            if offset > len(joined):
                break
            joined += self._parts[offset][len(joined) - offset :]
        return joined

    def open(self, datagram: bytes, packet: Initial) -> bytes | None:
        # Keys stay those of the first connection ID, unless a Retry or a new version came between.
        frames = self.keys.open(datagram, packet) if self.keys else None
        origin = packet.version, packet.destination
        if frames is None and not (self.keys and self.keys.origin == origin):
            keys = Keys(*origin)
            if (frames := keys.open(datagram, packet)) is not None:
                self.keys = keys
        return frames


class HelloReader:
    """Takes the packets that may hold a hello, and returns each connection's name once."""

    def __init__(self) -> None:
        self._unfinished: OrderedDict[Hashable, _Pieces] = OrderedDict()
        self._finished: OrderedDict[Hashable, None] = OrderedDict()

    def read_tcp(self, flow: int, first_byte: int, offset: int, payload: bytes) -> bytes | None:
        key = flow, first_byte
        if key in self._finished:
            return None
        name = None if offset else client_hello_name(_without_records(payload))
        if name is None:
            pieces = self._pieces(key)
            pieces.add(offset, payload)
            name = client_hello_name(_without_records(pieces.start()))
        return self._finish(key, name)

    def read_quic(self, flow: int, datagram: bytes) -> bytes | None:
        packet = find_initial(datagram, 0)
        # Connections that share a socket differ in the client's own ID.
        key = flow, packet and packet.source
        if key in self._finished:
            return None
        if packet is None:
            return self._finish(key, chlo_name(datagram))
        pieces = self._pieces(key)
        while packet and (frames := pieces.open(datagram, packet)) is not None:
            if packet.version == Q050:
                return self._finish(key, chlo_name(frames))
            for offset, part in crypto_frames(frames):
                pieces.add(offset, part)
            packet = find_initial(datagram, packet.end) if packet.end < len(datagram) else None
        return self._finish(key, client_hello_name(pieces.start()))

    def _pieces(self, key: Hashable) -> _Pieces:
        if key not in self._unfinished:
            _remember(self._unfinished, key, _Pieces(), MAX_UNFINISHED)
        return self._unfinished[key]

    def _finish(self, key: Hashable, name: bytes | None) -> bytes | None:
        if name is not None:
            self._unfinished.pop(key, None)
            _remember(self._finished, key, None, _MAX_FINISHED)
        return name


def _remember(memory: OrderedDict, key: Hashable, value: Any, limit: int) -> None:
    memory[key] = value
    if len(memory) > limit:
        memory.popitem(last=False)
