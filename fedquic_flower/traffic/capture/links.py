"""Link layers: where a frame's IP packet starts."""

import numpy as np

from fedquic_flower.traffic.capture.kernels import be16, step, u8

# The LINKTYPE_ numbers of tcpdump.org.
NULL, ETHERNET, PPP, PPP_HDLC, PPPOE, LOOP, SLL, SLL2 = 0, 1, 9, 50, 51, 108, 113, 276
RAW = (12, 14, 101, 228, 229)
SUPPORTED = frozenset((NULL, ETHERNET, PPP, PPP_HDLC, PPPOE, LOOP, SLL, SLL2, *RAW))
_OTHER_NAMES = {
    6: "Token Ring",
    8: "SLIP",
    10: "FDDI",
    104: "Cisco HDLC",
    105: "IEEE 802.11",
    107: "Frame Relay",
    117: "PFLOG",
    119: "IEEE 802.11 with Prism",
    127: "IEEE 802.11 with radiotap",
    187: "Bluetooth HCI",
    189: "USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "SocketCAN",
    239: "NFLOG",
    249: "USBPcap",
    252: "Wireshark upper PDU",
    253: "Netlink",
    258: "PKTAP",
}

NOT_IP, CUT_SHORT = -1, -2

# EtherTypes, and three values outside their range for layers that have none.
_IPV4, _IPV6, _PPPOE_SESSION = 0x0800, 0x86DD, 0x8864
_VLAN = (0x8100, 0x88A8, 0x9100, 0x9200)
_MPLS = (0x8847, 0x8848)
_LONGEST_802_3 = 1500
_ETHERNET_FRAME, _PPP_FRAME, _BARE_IP = -1, -2, -3


def describe(link_type: int) -> str:
    name = _OTHER_NAMES.get(link_type)
    return f"link type {link_type}" + (f" ({name})" if name else "")


@step
def find_ip(data: np.ndarray, at: int, end: int, link_type: int) -> int:
    """Return where the IP header of the frame data[at:end] starts, or NOT_IP or CUT_SHORT."""
    if link_type == ETHERNET:
        layer = _ETHERNET_FRAME
    elif link_type in (SLL, SLL2):
        size, type_at = (16, 14) if link_type == SLL else (20, 0)
        if at + size > end:
            return CUT_SHORT
        layer, at = be16(data, at + type_at), at + size
    elif link_type in (NULL, LOOP):
        layer, at = _BARE_IP, at + 4  # systems disagree on the family's number and byte order
    elif link_type in (PPP, PPP_HDLC):
        layer = _PPP_FRAME
    else:
        layer = _PPPOE_SESSION if link_type == PPPOE else _BARE_IP

    while True:
        if layer == _ETHERNET_FRAME:
            if at + 14 > end:
                return CUT_SHORT
            layer, at = be16(data, at + 12), at + 14
        if layer == _IPV4 or layer == _IPV6:  # noqa: SIM109 (a tuple compiles to a loop)
            return at
        if at + 5 > end:
            return NOT_IP if 0 <= layer <= _LONGEST_802_3 else CUT_SHORT
        if layer == _BARE_IP:
            return at if u8(data, at) >> 4 in (4, 6) else NOT_IP
        if layer in _VLAN:
            layer, at = be16(data, at + 2), at + 4
        elif layer in _MPLS:
            is_last, at = u8(data, at + 2) & 1, at + 4
            if is_last and u8(data, at) >> 4 == 0:  # a pseudowire's control word (RFC 4448)
                layer, at = _ETHERNET_FRAME, at + 4
            elif is_last:
                layer = _BARE_IP
        elif layer == _PPPOE_SESSION:
            layer, at = _PPP_FRAME, at + 6
        elif layer == _PPP_FRAME:
            if be16(data, at) == 0xFF03:
                at += 2
            size = 2 - (u8(data, at) & 1)  # an odd first byte is a compressed protocol field
            protocol, at = be16(data, at) >> (16 - 8 * size), at + size
            if protocol not in (0x21, 0x57, 0x281):
                return NOT_IP
            layer = _MPLS[0] if protocol == 0x281 else _BARE_IP
        elif layer <= _LONGEST_802_3 and at + 8 <= end and be16(data, at) == 0xAAAA:  # SNAP
            layer, at = be16(data, at + 6), at + 8
        else:
            return NOT_IP
