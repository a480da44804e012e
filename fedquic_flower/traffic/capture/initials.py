"""Opening a client's QUIC Initial packets, whose keys are public (RFC 9001, 5; RFC 9369, 3.3)."""

from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from fedquic_flower.traffic.capture.signs import PROBE, PROBE_MASK, QUIC_V2

Q050 = 0x51303530
_SALTS = {
    version: bytes.fromhex(salt)
    for salt, versions in {
        "38762cf7f55934b34d179ae6a4c80cadccbb7f0a": (1, 0xFF000021, 0xFF000022),
        "0dede3def700a6db819381be6e269dcbf9bd2ed9": QUIC_V2[:1],
        "a707c203a59b47184a1d62ca570406ea7ae3e5d3": QUIC_V2[1:],
        "afbfec289993d24c9e9786f19c6111e04390a899": range(0xFF00001D, 0xFF000021),
        "c3eef712c72ebb5a11a7d2432bb46365bef9f502": (
            *range(0xFF000017, 0xFF00001D),
            *range(0xFACEB002, 0xFACEB020),
        ),
        "7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a": (0xFF000016, 0xFACEB001),
        "504574efd066fe2f9d945cfcdbd3a7f0d3b56b45": (Q050,),
        "7ff579e5acd072915580304c43a2367c60488310": (0x54303530,),  # T050
        "7a4edef4e7ccee5fa4506c19124fc8ccda6e033d": (0x54303531,),  # T051
    }.items()
    for version in versions
}
_TAG_BYTES = 16
_SHA256, _ECB = SHA256(), modes.ECB()


def _label(text: str, size: int) -> bytes:
    """The input of TLS 1.3's HKDF-Expand-Label, for an output of one block."""
    return bytes([0, size, 6 + len(text)]) + f"tls13 {text}".encode() + b"\0\1"


_CLIENT_LABEL = _label("client in", 32)
_V1_LABELS, _V2_LABELS = (
    (_label(f"{name} key", 16), _label(f"{name} iv", 12), _label(f"{name} hp", 16))
    for name in ("quic", "quicv2")
)
_EXTRACTORS = {salt: HMAC(salt, _SHA256) for salt in _SALTS.values()}


def _sign(keyed: HMAC, message: bytes) -> bytes:
    keyed = keyed.copy()  # far cheaper than keying a new one
    keyed.update(message)
    return keyed.finalize()


class Initial(NamedTuple):
    version: int
    destination: bytes  # connection IDs
    source: bytes
    start: int
    number_at: int
    end: int  # as sent, so perhaps beyond what was captured


class Keys:
    def __init__(self, version: int, connection_id: bytes) -> None:
        initial = _sign(_EXTRACTORS[_SALTS[version]], connection_id)
        client = HMAC(_sign(HMAC(initial, _SHA256), _CLIENT_LABEL), _SHA256)
        key, iv, header_key = _V2_LABELS if version in QUIC_V2 else _V1_LABELS
        self._cipher = AESGCM(_sign(client, key)[:16])
        self._iv = int.from_bytes(_sign(client, iv)[:12])
        self._mask = Cipher(algorithms.AES(_sign(client, header_key)[:16]), _ECB).encryptor().update

    def open(self, datagram: bytes, packet: Initial) -> bytes | None:
        """Return the packet's frames, or None if these keys are not its own."""
        _, _, _, start, at, end = packet
        mask = self._mask(datagram[at + 4 : at + 20])
        first = datagram[start] ^ mask[0] & 0x0F
        size = (first & 3) + 1
        number = int.from_bytes(datagram[at : at + size]) ^ int.from_bytes(mask[1 : 1 + size])
        nonce = (self._iv ^ number).to_bytes(12)
        if end > len(datagram):
            # The snap length cut off the tag. GCM is a stream cipher, so encrypting decrypts;
            # in place of the tag, the reserved bits and a small packet number vouch for the keys.
            if first & 0x0C or number > 0xFF:
                return None
            sealed = datagram[at + size : end - _TAG_BYTES]
            return self._cipher.encrypt(nonce, sealed, None)[:-_TAG_BYTES]
        header = first.to_bytes() + datagram[start + 1 : at] + number.to_bytes(size)
        try:
            return self._cipher.decrypt(nonce, datagram[at + size : end], header)
        except InvalidTag:
            return None


def key_versions(packet: Initial) -> tuple[int, ...]:
    """Return the versions whose keys may open it. A probe has those of one its sender speaks."""
    return (1, 0xFF00001D) if packet.version == PROBE else (packet.version,)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return a variable-length integer and where it ends; raises IndexError past the data."""
    first = data[at]
    if first < 0x40:
        return first, at + 1
    size = 1 << (first >> 6)
    return int.from_bytes(data[at : at + size]) & (1 << 8 * size - 2) - 1, at + size


def find_initial(datagram: bytes, start: int) -> Initial | None:
    """Return the Initial packet at `start`, if there is one whose keys are known."""
    version = int.from_bytes(datagram[start + 1 : start + 5])
    if version & PROBE_MASK == PROBE:
        version = PROBE
    elif version not in _SALTS:
        return None
    if datagram[start] & 0xB0 != (0x90 if version in QUIC_V2 else 0x80):
        return None
    try:
        source_at = start + 6 + datagram[start + 5]
        token_at = source_at + 1 + datagram[source_at]
        token_bytes, at = _varint(datagram, token_at)
        size, at = _varint(datagram, at + token_bytes)
    except IndexError:
        return None
    if size < 20 or at + 20 > len(datagram):  # header protection samples that far
        return None
    ids = datagram[start + 6 : source_at], datagram[source_at + 1 : token_at]
    return Initial(version, *ids, start, at, at + size)
