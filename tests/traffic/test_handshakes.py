import itertools
import random
import struct

import make_captures as make
import pytest
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.crypto import CryptoPair
from make_captures import CLIENT, CLIENT6, QUIC_V2, SERVER, SERVER6, crypto_frame, quic_initial
from read_captures import labels, summary

HELLO = make.client_hello("www.youtube.com", padding=1500)
SHORT_HELLO = make.client_hello("www.youtube.com")
# RFC 9001, A.2, and RFC 9369, A.2.
RFC_FRAMES = bytes.fromhex(
    "060040f1010000ed0303ebf8fa56f12939b9584a3896472ec40bb863cfd3e86804fe3a47f06a2b69484c00000413"
    "011302010000c000000010000e00000b6578616d706c652e636f6dff01000100000a00080006001d001700180010"
    "0007000504616c706e000500050100000000003300260024001d00209370b2c9caa47fbabaf4559fedba753de171"
    "fa71f50f1ce15d43e994ec74d748002b0003020304000d0010000e0403050306030203080408050806002d000201"
    "01001c00024001003900320408ffffffffffffffff05048000ffff07048000ffff0801100104800075300901100f"
    "088394c8f03e51570806048000ffff"
).ljust(1162, b"\0")


def datagrams(payloads, ends=(CLIENT, SERVER), **options):
    return make.pcap(make.timed(make.udp(*ends, payload) for payload in payloads), **options)


@pytest.mark.parametrize(
    ("header", "start", "tag"),
    [
        (
            "c300000001088394c8f03e5157080000449e00000002",
            "c000000001088394c8f03e5157080000449e7b9aec34d1b1c98dd7689fb8ec11",
            "e221af44860018ab0856972e194cd934",
        ),
        (
            "d36b3343cf088394c8f03e5157080000449e00000002",
            "d76b3343cf088394c8f03e5157080000449ea0c95e82ffe67b6abcdb4298b485",
            "a18b2faa745b6fe189cf772a9f84cbfc",
        ),
    ],
    ids=["RFC 9001", "RFC 9369"],
)
def test_the_client_initials_of_the_rfcs(header, start, tag):
    header, keys = bytes.fromhex(header), CryptoPair()
    keys.setup_initial(header[6:14], is_client=True, version=int.from_bytes(header[1:5]))
    packet = keys.encrypt_packet(header, RFC_FRAMES, 2)
    assert (packet[:32].hex(), packet[-16:].hex()) == (start, tag)  # so it is the RFC's packet
    assert summary(datagrams([packet]))["server_names"] == ["example.com"]
    assert summary(datagrams([packet[:-1] + b"\0"]))["server_names"] == []


@pytest.mark.parametrize("version", [1, QUIC_V2])
def test_a_real_client_on_any_port(version):
    settings = QuicConfiguration(server_name="Drive.Google.com", supported_versions=[version])
    connection = QuicConnection(configuration=settings)
    connection.connect(SERVER, now=0)
    payloads = [payload for payload, _ in connection.datagrams_to_send(now=0)]
    found = summary(datagrams(payloads, (CLIENT, (SERVER[0], 61_000))))
    assert (found["server_names"], found["quic_packets"]) == (["drive.google.com"], len(payloads))


@pytest.mark.parametrize("seed", range(10))
def test_crypto_frames_split_shuffled_and_repeated(seed):
    choices = random.Random(seed)
    cuts = [0, *sorted(choices.sample(range(1, len(HELLO)), 20)), len(HELLO)]
    frames = [crypto_frame(at, HELLO[at : end + 5]) for at, end in itertools.pairwise(cuts)]
    frames += [b"\1", bytes(9), b"\3\5\0\1\0\1\1\7\7\7", frames[3]]
    choices.shuffle(frames)
    sent = [quic_initial(b"".join(frames[number::4]), number=number) for number in range(4)]
    assert summary(datagrams(sent))["server_names"] == ["www.youtube.com"]


def test_a_label_starts_at_the_packet_that_completes_the_name():
    first, second = crypto_frame(0, HELLO[:1000]), crypto_frame(1000, HELLO[1000:])
    # The second packet goes to the server's new ID, under the keys of the first.
    sent = [b"\x40early", quic_initial(first), quic_initial(second, 1, 1, target_id=b"new"), b"@"]
    assert labels(datagrams(sent)) == [None, None, "youtube", "youtube"]
    assert labels(datagrams(sent), target="quic") == [None, "quic", "quic", "quic"]


def test_a_retry_brings_new_keys():
    sent = [
        quic_initial(crypto_frame(0, HELLO[:1000])),
        quic_initial(crypto_frame(1000, HELLO[1000:]), number=1, key_id=b"retried!"),
    ]
    assert labels(datagrams(sent)) == [None, "youtube"]


def test_a_name_within_the_snap_length_is_read():
    assert labels(datagrams([quic_initial(crypto_frame(0, SHORT_HELLO))], snap=400)) == ["youtube"]


@pytest.mark.parametrize("record_size", [16_384, 50, 1])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::5])
def test_tls_hellos_split_into_records_and_segments_in_any_order(record_size, order):
    stream = make.tls_records(SHORT_HELLO, record_size)
    first = 2**32 - 100  # sequence numbers wrap
    cuts = 0, 2, 100, 110, len(stream)
    segments = [
        make.tcp(CLIENT, SERVER, stream[cuts[part] : cuts[part + 1]], sequence=first + cuts[part])
        for part in order
    ]
    sent = [make.tcp(CLIENT, SERVER, sequence=first - 1, flags=make.SYN), *segments]
    assert summary(make.pcap(make.timed(sent)))["server_names"] == ["www.youtube.com"]


def test_other_and_unknown_differ():
    unmatched = make.tls_flow("example.org", answers=1)
    assert labels(make.pcap(make.timed(unmatched))) == [None, None, "other", "other"]
    assert labels(make.pcap(make.timed(unmatched)), target="quic") == ["other"] * 4
    assert labels(make.pcap(make.timed(make.tls_flow(None, answers=1)))) == [None] * 4


def test_a_reused_port_takes_the_new_name():
    again = make.tcp(CLIENT, SERVER, make.tls_records(SHORT_HELLO), sequence=7_000_000)
    sent = [*make.tls_flow("example.org", answers=0), again]
    assert labels(make.pcap(make.timed(sent)))[-2:] == ["other", "youtube"]


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)])
@pytest.mark.parametrize("start", [b"\x0d12345678Q039", b"\xc3Q046\x50", b"\xc3\0\0\0\1\x08"])
def test_quic_shows_in_72_bytes(ends, start):
    content = datagrams([start.ljust(1300, b"\0"), b"\x0c"], ends, snap=72)
    assert labels(content, target="quic") == ["quic", "quic"]


def test_lookalikes_on_port_443_are_not_quic():
    choices = random.Random(0)
    sent = [
        struct.pack("!BBHII", 0x80, 0, 0, 1 << 24, 5) + bytes(160),  # RTP that reads as version 1
        struct.pack("!BBHII", 0x80, 0, 0, 160, 5) + bytes(160),  # and as Version Negotiation
        b"\xc0\0\0\0\0\1" + bytes(6) + b"\7example\3com\0\0\1\0\1",  # DNS, likewise
        b"\x16\xfe\xfd" + bytes(1300),  # DTLS
        b"\1\0\0\0" + bytes(144),  # WireGuard
        b"\0\1\0\0\x21\x12\xa4\x42" + bytes(12),  # STUN
        *(choices.randbytes(1250) for _ in range(10_000)),
    ]
    flows = (make.udp((CLIENT[0], 2000 + n), SERVER, payload) for n, payload in enumerate(sent))
    found = summary(make.pcap(make.timed(flows)))
    assert (found["flows"], found["quic_packets"]) == (len(sent), 0)
