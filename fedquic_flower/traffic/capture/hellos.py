"""Server names, from TLS ClientHellos in TCP or QUIC, and from early Google QUIC's CHLO."""

import struct
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import numpy as np

from fedquic_flower.traffic.capture.client_hello import (
    MAX_NAME_BYTES,
    UNFINISHED,
    add_quic_frames,
    add_tcp_segment,
)
from fedquic_flower.traffic.capture.initials import Q050, Initial, Keys, find_initial, key_versions
from fedquic_flower.traffic.capture.signs import MAX_HELLO_BYTES

MAX_UNFINISHED = 2048  # hellos; past this, the oldest is given up
_MAX_FINISHED = 16_384
_MAX_CHLO_TAGS = 128


def _chlo_name(payload: bytes) -> bytes | None:
    """Return the name in a CHLO: a list of tags, each with the end of its value, then values."""
    at = payload.find(b"CHLO") + 8
    count = int.from_bytes(payload[at - 4 : at - 2], "little")
    values = at + 8 * count
    if at < 8 or count > _MAX_CHLO_TAGS or values > len(payload):
        return None
    start = 0
    for tag, end in struct.iter_unpack("<4sI", payload[at:values]):
        if tag == b"SNI\0" and end - start <= MAX_NAME_BYTES and values + end <= len(payload):
            return payload[values + start : values + end]
        start = end
    return None


class _Handshake:
    def __init__(self) -> None:
        self.pieces = np.zeros(MAX_HELLO_BYTES, np.uint16)
        self._keys: Keys | None = None

    def open(self, datagram: bytes, packet: Initial) -> bytes | None:
        # Keys stay those of the first connection ID, unless a Retry or a new version came between.
        if self._keys and (frames := self._keys.open(datagram, packet)) is not None:
            return frames
        for version in key_versions(packet):
            keys = Keys(version, packet.destination)
            if (frames := keys.open(datagram, packet)) is not None:
                self._keys = keys
                return frames
        return None


class HelloReader:
    """Takes the packets that may hold a hello, and returns each connection's name once."""

    def __init__(self) -> None:
        self._unfinished: OrderedDict[Hashable, _Handshake] = OrderedDict()
        self._finished: OrderedDict[Hashable, None] = OrderedDict()
        self._scratch = np.empty(MAX_HELLO_BYTES, np.uint16)
        self._name = np.empty(MAX_NAME_BYTES, np.uint8)

    def read_tcp(
        self, flow: int, first_byte: int, offset: int, payload: np.ndarray
    ) -> bytes | None:
        key = flow, first_byte
        if key in self._finished:
            return None
        stream = self._handshake(key).pieces
        size = add_tcp_segment(stream, offset, payload, self._scratch, self._name)
        return None if size == UNFINISHED else self._finish(key, self._name[:size].tobytes())

    def read_quic(self, flow: int, datagram: bytes) -> bytes | None:
        packet = find_initial(datagram, 0)
        # Connections that share a socket differ in the client's own ID.
        key = flow, packet and packet.source
        if key in self._finished:
            return None
        if packet is None:
            return self._finish(key, _chlo_name(datagram))
        handshake = self._handshake(key)
        while packet and (frames := handshake.open(datagram, packet)) is not None:
            if packet.version == Q050:
                return self._finish(key, _chlo_name(frames))
            size = add_quic_frames(handshake.pieces, np.frombuffer(frames, np.uint8), self._name)
            if size != UNFINISHED:
                return self._finish(key, self._name[:size].tobytes())
            packet = find_initial(datagram, packet.end) if packet.end < len(datagram) else None
        return None

    def _handshake(self, key: Hashable) -> _Handshake:
        if key not in self._unfinished:
            _remember(self._unfinished, key, _Handshake(), MAX_UNFINISHED)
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
