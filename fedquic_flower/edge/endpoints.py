"""The addresses and ports of the flows in a window's rows, in bounded memory."""

import socket

import numpy as np

from fedquic_flower.traffic.packets import ENDPOINTS

TCP, UDP = socket.IPPROTO_TCP, socket.IPPROTO_UDP
_PROTOCOLS: dict[int, str] = {TCP: "tcp", UDP: "udp"}
_RECENT_FLOWS = 1 << 20  # that may start before the first of them has its window closed


class EndpointBook:
    """Keeps endpoints from a flow's first packet for as long as the flow has its stream's slot."""

    def __init__(self, slots: int) -> None:
        self._recent = np.zeros(_RECENT_FLOWS, ENDPOINTS)
        self._by_slot = np.zeros(slots, ENDPOINTS)

    def add(self, opened: np.ndarray | None) -> None:
        if opened is not None:
            self._recent[opened["flow"] % _RECENT_FLOWS] = opened

    def look_up(self, rows: np.ndarray) -> np.ndarray:
        """Take every row, in order. An `ip_version` of 0 means that the endpoints are not known."""
        flow, slot = rows["flow"], rows["slot"]
        found = self._by_slot[slot]
        new = np.flatnonzero((found["flow"] != flow) | (found["ip_version"] == 0))
        found[new] = self._recent[flow[new] % _RECENT_FLOWS]
        found["ip_version"][found["flow"] != flow] = 0
        self._by_slot[slot[new]] = found[new]
        return found


def address(packed: np.ndarray, ip_version: int) -> str:
    if ip_version == 4:
        return socket.inet_ntop(socket.AF_INET, packed[:4].tobytes())
    return socket.inet_ntop(socket.AF_INET6, packed.tobytes())


def describe(endpoints: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns protocol, client and server, as text; empty where they are not known."""
    columns: dict[str, list[str]] = {"protocol": [], "client": [], "server": []}
    for _, client, server, client_port, server_port, protocol, version in endpoints.tolist():
        columns["protocol"].append(_PROTOCOLS.get(protocol, str(protocol)) if version else "")
        for side, packed, port in (
            ("client", client, client_port),
            ("server", server, server_port),
        ):
            text = address(packed, version) if version else ""
            if version and protocol in _PROTOCOLS:
                text = f"{text}:{port}" if version == 4 else f"[{text}]:{port}"
            columns[side].append(text)
    return {name: np.array(texts, object) for name, texts in columns.items()}
