"""Label each row of a table with its service, or as QUIC or not."""

import re

import numpy as np

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.names import MAX_CLASSES, class_name
from fedquic_flower.traffic.packets import NO_LABEL, OTHER, QUIC_CLASSES, UNKNOWN
from fedquic_flower.traffic.tables_columns import CHOSEN_LABEL, Coded, Columns

QUIC, _NOT_QUIC = QUIC_CLASSES.index("quic"), QUIC_CLASSES.index(OTHER)
_MAX_NAME = 200
_YES = {"1", "true", "yes"}
_NO = {"0", "false", "no", OTHER, "non-quic", "not-quic", "nonquic", "tcp"}
_QUIC_NAME = re.compile(r"(eth-|sll-|raw-|null-).*-g?quic(-.*)?|[gi]?quic(-?v?\d+)?|http-?3|doq")
_BARE_UDP = re.compile(r"17|(.*-)?udp(-data)?")
_SILENT = {"", UNKNOWN, "ipv4", "ipv6"}  # Wireshark shows fragments as bare IP
_OVER_TCP = re.compile(r"6|(.*-)?(tcp|tls|ssl|http|icmp).*")


def service_labels(columns: Columns) -> tuple[np.ndarray, list[str]]:
    """Return each row's label, and the classes that the labels index, sorted."""
    role = next(filter(columns.has, (CHOSEN_LABEL, "service")), "label")
    texts = columns.coded(role)
    for text in texts.values:
        if len(text) > _MAX_NAME:
            raise columns.error(texts.first_row(text), f"a label of over {_MAX_NAME} characters")
    names = texts.map(_label_name)
    classes = sorted(set(names.values) - {"", UNKNOWN})
    if len(classes) > MAX_CLASSES:
        raise FedQuicError(
            f"{columns.name}: the label column has {len(classes):,} different values, "
            f"and at most {MAX_CLASSES:,} can be classes"
        )
    index = {name: number for number, name in enumerate(classes)}
    return names.expand(lambda name: index.get(name, NO_LABEL), np.int16), classes


def quic_labels(columns: Columns, protocol: Coded, flows: Coded) -> np.ndarray:
    """Return each row's index into QUIC_CLASSES, from a label column or else the protocol."""
    names = protocol
    for role in filter(columns.has, (CHOSEN_LABEL, "quic", "label")):
        labels = columns.coded(role).map(_label_name)
        said = set(labels.values) - _SILENT
        # A column of services says nothing about QUIC, even if they are 0 and 1 or `other`.
        yes_or_no = said <= _YES | _NO and (role != "label" or not columns.has("protocol"))
        if said and (yes_or_no or any(map(_is_quic, said))):
            names = labels.map(lambda name: "quic" if name in _YES else name)
            break

    label = names.expand(_quic_label, np.int16)
    if any(map(_BARE_UDP.fullmatch, names.values)):
        # Wireshark shows QUIC as UDP until it sees a handshake. But where a flow is only a pair of
        # addresses it may hold calls or DNS too, and then its bare UDP could be anything.
        rival = names.expand(lambda name: not _OVER_TCP.fullmatch(name), bool) & (
            label == _NOT_QUIC
        )
        only_quic = np.zeros(len(flows.values), bool)
        only_quic[flows.codes[label == QUIC]] = True
        only_quic[flows.codes[rival]] = False
        bare = names.expand(lambda name: bool(_BARE_UDP.fullmatch(name)), bool)
        label[bare & only_quic[flows.codes]] = QUIC
    return label


def _label_name(text: str) -> str:
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # pandas writes 1.0 in a column with gaps
    return "" if text == str(NO_LABEL) else class_name(text)


def _is_quic(name: str) -> bool:
    return bool(_QUIC_NAME.fullmatch(name)) and "icmp" not in name  # an ICMP error quotes a packet


def _quic_label(name: str) -> int:
    if _is_quic(name):
        return QUIC
    undecided = name in _SILENT or (_BARE_UDP.fullmatch(name) and "icmp" not in name)
    return NO_LABEL if undecided else _NOT_QUIC
