"""Tell each row's flow and direction from whichever columns a table has."""

import ipaddress
import logging
import re
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np

from fedquic_flower.traffic.names import class_name
from fedquic_flower.traffic.tables_columns import Coded, Columns

Endpoint = tuple[str, int]  # an address, and a port or 0

_UPSTREAM = "1 true up uplink upstream ul out outgoing outbound fwd forward c2s client-to-server"
_DOWNSTREAM = (
    "0 false down downlink downstream dl in incoming inbound bwd backward s2c server-to-client"
)
_DIRECTIONS = dict.fromkeys(_UPSTREAM.split(), 1) | dict.fromkeys(_DOWNSTREAM.split(), 0)
_TRANSPORTS = {"6": "tcp", "17": "udp", "tcp": "tcp", "udp": "udp"}
_NAMED_PORTS = {"http": 80, "https": 443, "domain": 53}
_SYSTEM_PORTS = range(1, 1024)
_DYNAMIC_PORTS = range(32768, 65536)

log = logging.getLogger(__name__)


def rows_without_ip(columns: Columns) -> np.ndarray:
    """Find frames such as ARP, which Wireshark lists by hardware address and tshark by none."""
    if columns.has("ipv4_source") and columns.has("ipv6_source"):
        return _addresses(columns, "source").expand(lambda address: not address, bool)
    return columns.coded("source").expand(_is_hardware_address, bool)


def _is_hardware_address(text: str) -> bool:
    return ":" in text and bool(re.fullmatch(r"(\w\w:){5}\w\w|[^:]+_\w\w:\w\w:\w\w", text))


def read_flows(columns: Columns, lengths: np.ndarray, protocol: Coded) -> tuple[Coded, np.ndarray]:
    """Return the rows' flows, with a key for each that is the same both ways, and directions."""
    ends = _endpoints(columns, "source").beside(_endpoints(columns, "destination"))
    pairs = ends.map(lambda pair: pair if pair[0] <= pair[1] else pair[::-1])
    if columns.has("flow"):
        flows = columns.coded("flow")
    elif columns.has("source_port", "tcp_source_port", "udp_source_port"):
        flows = pairs.beside(_transports(columns, protocol))
    else:
        flows = pairs.beside(columns.coded("tcp_stream").beside(columns.coded("udp_stream")))

    given = columns.coded("direction")
    directions = given.expand(lambda text: _direction(text, given, columns), np.int8)
    if "" not in given.values:
        return flows, directions
    if any(sender != receiver for sender, receiver in ends.values):
        inferred = _sent_by_client(ends, lengths, protocol)
        return flows, np.where(directions < 0, inferred, directions)
    if given.values != [""]:
        raise columns.error(given.first_row(""), "the direction is empty")
    log.warning(
        "%s: no direction, addresses or ports, so every packet counts as server to client",
        columns.name,
    )
    return flows, np.zeros_like(directions)


def _direction(text: str, given: Coded, columns: Columns) -> int:
    if not text:
        return -1
    direction = (
        0
        if re.fullmatch(r"[-\u2212]1([.,]0+)?", text)
        else _DIRECTIONS.get(re.sub(r"-0+$", "", class_name(text)))
    )
    if direction is None:
        raise columns.error(
            given.first_row(text),
            f"the direction {text[:40]!r} is neither 1 (client to server) nor 0",
        )
    return direction


def _first_filled(columns: Columns, *roles: str) -> Coded:
    """Merge columns of which tshark fills one. It lists a tunnel's outer value first."""
    merged = columns.coded(roles[0])
    for role in filter(columns.has, roles[1:]):
        merged = merged.beside(columns.coded(role)).map(lambda pair: pair[0] or pair[1])
    return merged.map(lambda text: text.partition(",")[0].lower())


def _addresses(columns: Columns, side: str) -> Coded:
    return _first_filled(columns, f"ipv4_{side}", f"ipv6_{side}", side)


def _endpoints(columns: Columns, side: str) -> Coded:
    ports = _first_filled(columns, f"udp_{side}_port", f"tcp_{side}_port", f"{side}_port")

    def number(port: str) -> int:
        # With names resolved, Wireshark writes https or https(443).
        if digits := re.fullmatch(r"(?:.*\()?(\d{0,5})(?:\.0+|\))?", port):
            return int(digits[1] or 0)
        if port in _NAMED_PORTS:
            return _NAMED_PORTS[port]
        raise columns.error(ports.first_row(port), f"the port {port[:40]!r} is not a number")

    return _addresses(columns, side).beside(ports.map(number))


def _transports(columns: Columns, protocol: Coded) -> Coded:
    if columns.has("udp_source_port"):
        return columns.coded("udp_source_port").map(lambda port: "udp" if port else "tcp")
    # Wireshark's Protocol column changes within a flow, from TCP to TLS, and so cannot part flows.
    if all(name.isdigit() or name in ("tcp", "udp", "icmp", "") for name in protocol.values):
        return protocol.map(lambda name: _TRANSPORTS.get(name, name))
    return protocol.map(lambda name: "")


def _sent_by_client(ends: Coded, lengths: np.ndarray, protocol: Coded) -> np.ndarray:
    """Tell the client of each pair of endpoints, from evidence that row order does not change."""
    by_ports = ends.expand(_sent_by_client_port, np.int8)
    if (by_ports >= 0).all():
        return by_ports
    is_dns = protocol.expand(lambda name: name == "dns", bool)
    mean_length = _mean_lengths(ends, lengths, slice(None))
    mean_dns_length = _mean_lengths(ends, lengths, is_dns)
    hosts = {frozenset((sender[0], receiver[0])) for sender, receiver in ends.values}
    peers = Counter(address for pair in hosts for address in pair)

    def like_a_server(end: Endpoint, other: Endpoint) -> tuple[object, ...]:
        address, port = end
        dns_both_ways = (other, end) in mean_dns_length
        return (
            not _is_private(address),
            -port,
            -peers[address],  # the host where the capture was made talks to many
            dns_both_ways and mean_dns_length.get((end, other), 0),  # answers outgrow questions
            mean_length.get((end, other), 0),
            address,
        )

    def sent_by_client(pair: tuple[Endpoint, Endpoint]) -> int:
        by_port = _sent_by_client_port(pair)
        return by_port if by_port >= 0 else like_a_server(*pair) < like_a_server(*pair[::-1])

    return ends.expand(sent_by_client, np.int8)


def _sent_by_client_port(pair: tuple[Endpoint, Endpoint]) -> int:
    """Return 1 or 0 if the kinds of the two ports tell, or else -1."""
    sender, receiver = _port_rank(pair[0][1]), _port_rank(pair[1][1])
    return -1 if sender == receiver else sender < receiver


def _port_rank(port: int) -> int:
    """The higher, the more like a server's port."""
    return (port == _NAMED_PORTS["https"]) + (port in _SYSTEM_PORTS) + (port not in _DYNAMIC_PORTS)


def _mean_lengths(ends: Coded, lengths: np.ndarray, rows: np.ndarray | slice) -> dict[Any, float]:
    packets = np.bincount(ends.codes[rows])
    sizes = np.bincount(ends.codes[rows], lengths[rows])
    return {ends.values[code]: sizes[code] / packets[code] for code in np.flatnonzero(packets)}


@lru_cache(1 << 16)
def _is_private(address: str) -> bool:
    try:
        return not ipaddress.ip_address(address).is_global
    except ValueError:  # a resolved name
        return False
