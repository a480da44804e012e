"""The flow table: two-way flows in a chained hash table, and in a list from idlest to newest."""

import secrets

import numpy as np

from fedquic_flower.traffic.capture import signs
from fedquic_flower.traffic.capture.headers import KEY, TCP, UDP, mix
from fedquic_flower.traffic.capture.kernels import kernel, step, wide
from fedquic_flower.traffic.capture.signs import NO_PIECE, NOT_QUIC, QUIC_HELLO
from fedquic_flower.traffic.packets import NO_LABEL, OTHER, QUIC_CLASSES, SECOND
from fedquic_flower.traffic.settings import ReadSettings

MAX_HELLO_PACKETS = 64  # looked at in one flow
_QUIC, _OTHER = QUIC_CLASSES.index("quic"), QUIC_CLASSES.index(OTHER)

# Row 0 is no flow: it ends each chain, and joins the two ends of the list.
_FLOW = np.dtype(
    [
        *KEY,
        ("id", np.int64),
        ("last_time", np.int64),
        ("chain", np.uint32),
        ("older", np.uint32),
        ("newer", np.uint32),
        ("hello_start", np.uint32),  # a TCP sequence number
        ("hello_bytes", np.uint16),
        ("hello_packets", np.uint8),
        ("hello_from_low", np.bool_),
        ("low_is_client", np.bool_),
        ("quic_label", np.int8),
    ],
    align=True,
)
_STATE = np.dtype([(name, np.int64) for name in ("seed", "idle", "rows", "evicted")])
# A packet that may hold some of a hello. Offset and connection are TCP's; UDP has NO_PIECE.
HELLO = np.dtype(
    [(name, np.int64) for name in ("row", "flow", "start", "end", "offset", "connection")]
)


class FlowTable:
    def __init__(self, settings: ReadSettings) -> None:
        self.rows = np.zeros(settings.max_flows + 1, _FLOW)
        self.buckets = np.zeros(1 << settings.max_flows.bit_length(), np.uint32)
        self.state = np.zeros(1, _STATE)
        # No result depends on the seed. It keeps senders from choosing flows that collide.
        self.state["seed"] = secrets.randbits(63)
        self.state["idle"] = round(settings.idle_seconds * SECOND)


@step
def _bucket(key: np.record, seed: int, buckets: np.ndarray) -> int:
    state = mix(mix(mix(seed, key.low_head), key.high_head), key.ports)
    return mix(mix(state, key.low_tail), key.high_tail) & (len(buckets) - 1)


@step
def _is_same(flow: np.record, header: np.record) -> bool:
    return (
        (flow.ports ^ header.ports)
        | (flow.low_head ^ header.low_head)
        | (flow.low_tail ^ header.low_tail)
        | (flow.high_head ^ header.high_head)
        | (flow.high_tail ^ header.high_tail)
    ) == 0


@step
def _unlist(table: np.ndarray, flow: np.record) -> None:
    table[flow.older].newer, table[flow.newer].older = flow.newer, flow.older


@step
def _free_row(table: np.ndarray, buckets: np.ndarray, state: np.record, time: int) -> int:
    """Return the idlest flow's row if it has ended or the table is full, or else a new row."""
    slot = wide(table[0].newer)
    idlest = table[slot]
    silence = abs(time - idlest.last_time)
    # The extra second is for a packet of that flow that comes out of order.
    if state.rows + 1 < len(table) and (slot == 0 or silence <= state.idle + SECOND):
        state.rows += 1
        return state.rows
    state.evicted += silence <= state.idle
    _unlist(table, idlest)
    bucket = _bucket(idlest, state.seed, buckets)
    before = buckets[bucket]
    if before == slot:
        buckets[bucket] = idlest.chain
    else:
        while table[before].chain != slot:
            before = table[before].chain
        table[before].chain = idlest.chain
    return slot


@step
def _write_address(address: np.ndarray, head: int, tail: int) -> None:
    for byte in range(8):
        address[byte], address[8 + byte] = head >> (56 - 8 * byte), tail >> (56 - 8 * byte)


@step
def _write_endpoints(ends: np.record, flow: np.record) -> None:
    low, high = (ends.client, ends.server) if flow.low_is_client else (ends.server, ends.client)
    _write_address(low, flow.low_head, flow.low_tail)
    _write_address(high, flow.high_head, flow.high_tail)
    ends.client_port = flow.ports >> (16 if flow.low_is_client else 0)
    ends.server_port = flow.ports >> (0 if flow.low_is_client else 16)
    ends.flow, ends.protocol, ends.ip_version = flow.id, flow.ports >> 32, flow.ports >> 40


@kernel
def find_flows(
    data: np.ndarray,
    headers: np.ndarray,
    times: np.ndarray,
    table: np.ndarray,
    buckets: np.ndarray,
    states: np.ndarray,
    first_id: int,
    directions: np.ndarray,
    flows: np.ndarray,
    quic_labels: np.ndarray,
    slots: np.ndarray,
    opened: np.ndarray,
    hellos: np.ndarray,
) -> tuple[int, int, int, int]:
    """Fill the arrays from `directions` on.

    Returns the rows that the last two got, the flows evicted, and the packets of QUIC flows.
    """
    state = states[0]
    opened_count = hello_count = quic_packets = state.evicted = 0
    for row in range(len(times)):
        slots[row] = _bucket(headers[row], state.seed, buckets)
    for row in range(len(times)):
        header, time, bucket = headers[row], times[row], slots[row]
        slot = buckets[bucket]
        while slot and not _is_same(table[slot], header):
            slot = table[slot].chain
        if slot:
            flow = table[slot]
            is_new = abs(time - flow.last_time) > state.idle
            _unlist(table, flow)
        else:
            slot = np.uint32(_free_row(table, buckets, state, time))
            flow, is_new = table[slot], True
            flow.low_head, flow.low_tail = header.low_head, header.low_tail
            flow.high_head, flow.high_tail = header.high_head, header.high_tail
            flow.ports, flow.chain = header.ports, buckets[bucket]
            buckets[bucket] = slot
        flow.older, flow.newer = table[0].older, 0
        table[flow.older].newer = table[0].older = slot

        protocol = header.ports >> 32 & 0xFF
        sign = signs.quic_sign(data, header, is_new) if protocol == UDP else NOT_QUIC
        if is_new:
            flow.id, flow.last_time = first_id + opened_count, time
            flow.hello_start = flow.hello_bytes = flow.hello_packets = 0
            flow.quic_label = NO_LABEL if protocol == UDP else _OTHER
            flow.low_is_client = signs.low_is_client(data, header, sign)
            _write_endpoints(opened[opened_count], flow)
            opened_count += 1
        flow.last_time = max(flow.last_time, time)
        if sign != NOT_QUIC:
            flow.quic_label = _QUIC

        offset = signs.hello_offset(data, header, flow) if protocol == TCP else NO_PIECE
        is_hello = offset != NO_PIECE or (sign == QUIC_HELLO and not signs.is_from_service(header))
        if is_hello and signs.is_worth_reading(header) and flow.hello_packets < MAX_HELLO_PACKETS:
            flow.hello_packets += 1
            hello = hellos[hello_count]
            hello.row, hello.flow, hello.start, hello.end = row, flow.id, header.start, header.end
            hello.offset, hello.connection = offset, flow.hello_start
            hello_count += 1

        directions[row] = header.from_low == flow.low_is_client
        flows[row], slots[row], quic_labels[row] = flow.id, slot, flow.quic_label
        quic_packets += flow.quic_label == _QUIC
    return opened_count, hello_count, state.evicted, quic_packets


@kernel
def carry_labels(
    flows: np.ndarray, slots: np.ndarray, labels: np.ndarray, named: np.ndarray
) -> None:
    """Carry each label on to its flow's later packets. `named` keeps (flow + 1, label) by slot."""
    for row in range(len(flows)):
        slot = slots[row]
        if labels[row] != NO_LABEL:
            named[slot] = (flows[row] + 1) << 16 | labels[row]
        labels[row] = named[slot] & 0xFFFF if named[slot] >> 16 == flows[row] + 1 else NO_LABEL
