import gzip
import os
import random
import resource
import tracemalloc

import make_captures as make
import pytest
from make_captures import CLIENT, SECOND, SERVER, START
from read_captures import columns, labels, read, summary

from fedquic_flower.errors import FedQuicError
from fedquic_flower.traffic.link import find_inputs, open_link
from fedquic_flower.traffic.packets import Packets
from fedquic_flower.traffic.settings import ReadSettings

TRAFFIC = make.varied_traffic()
PACKET = make.udp(CLIENT, SERVER)
SETTINGS = ReadSettings.default()


def test_folders_give_their_traffic_files(tmp_path):
    wanted = ["a/x.pcap", "a/x.pcap1", "b.csv.gz", "dump", "notice-board.pcap", "snort.log"]
    for name in [*wanted, "LICENSE", "README.md", ".hidden", ".git/x.pcap", "keys.log", "b~"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "snort.log").write_bytes(make.pcap([]))
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "nothing").mkdir()
    assert find_inputs([tmp_path]) == [tmp_path / name for name in wanted]
    for name, cause in (("nothing", "holds no captures"), ("missing", "no such file")):
        with pytest.raises(FedQuicError, match=f"{name}: .*{cause}"):
            find_inputs([tmp_path / name])


def test_rotated_files_in_any_order_equal_the_whole():
    writers = make.pcap, make.pcapng, lambda packets: gzip.compress(make.pcap(packets, "sll"))
    pieces = [writers[number % 3]([packet]) for number, packet in enumerate(TRAFFIC)]
    pieces += [make.pcap([]), b""]
    random.Random(0).shuffle(pieces)
    assert columns(read(*pieces)[0]) == columns(read(make.pcap(TRAFFIC))[0])


def test_more_files_than_descriptors():
    pieces = [make.pcap([packet]) for packet in make.timed([PACKET] * 600)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (300, limits[1]))
    try:
        assert read(*pieces)[0].flow.tolist() == [0] * 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("packets", [2, 50_000], ids=["seen at once", "seen while reading"])
def test_overlap_beyond_half_a_second_is_an_error(packets):
    first = make.pcap([(START, PACKET)] * packets + [(START + 2 * SECOND, PACKET)])
    assert len(read(make.pcap([(START + SECOND * 3 // 2, PACKET)]), first)[0]) == packets + 2
    second = make.pcap([(START + SECOND * 3 // 2 - 1, PACKET)])
    with pytest.raises(FedQuicError, match=r"piece1 and .*piece0 overlap in time"):
        read(second, first)
    assert summary(second, first)["packets"] == packets + 2


def test_a_file_given_twice_is_refused_before_reading(tmp_path):
    (tmp_path / "a.pcap").write_bytes(make.pcap(TRAFFIC))
    with pytest.raises(FedQuicError, match="same file"):
        open_link([tmp_path, tmp_path / "a.pcap"], "quic", SETTINGS)


def test_packets_before_damage_are_given(tmp_path):
    (tmp_path / "a").write_bytes(make.pcap(TRAFFIC[:3]) + b"\xff" * 20)
    batches = iter(open_link([tmp_path], "quic", SETTINGS))
    assert len(next(batches)) == 3
    with pytest.raises(FedQuicError, match="damaged"):
        next(batches)


def test_tables_and_captures_share_flows_and_classes():
    early = b"time,length,flow,label\n2,200,b,mail\n1,100,a,YouTube\n3,300,a,YouTube\n"
    late = gzip.compress(b"time,length,flow,label\n9,400,c,\n10,500,b,mail\n")
    capture = make.pcap([(5 * SECOND, make.quic_flow("youtube.com")[0])])
    packets, source = read(late, capture, early)
    assert (packets.time // SECOND).tolist() == [1, 2, 3, 5, 9, 10]
    assert packets.flow.tolist() == [0, 1, 0, 2, 3, 1]
    assert labels(late, capture, early) == ["youtube", "mail", "youtube", "youtube", None, "mail"]
    assert (source.counts.frames, source.counts.flows) == (6, 4)


def test_progress_ends_at_the_files_size(tmp_path):
    contents = make.pcap(TRAFFIC[:5]), gzip.compress(make.pcap(TRAFFIC[5:]))
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
    seen = []
    list(open_link([tmp_path], "quic", SETTINGS, on_progress=lambda *step: seen.append(step)))
    assert seen == sorted(seen) and seen[-1] == (sum(map(len, contents)),) * 2


@pytest.mark.parametrize("write", [make.pcap, make.pcapng])
def test_a_fifo_gives_what_has_arrived_and_empty_batches_when_idle(tmp_path, write):
    os.mkfifo(fifo := tmp_path / "fifo")
    batches = iter(open_link([fifo], "service", SETTINGS))
    assert len(next(batches)) == 0  # no writer yet
    content, cut = write(TRAFFIC), len(write(TRAFFIC[:2])) + 9
    with fifo.open("wb", buffering=0) as writer:
        writer.write(content[:3])
        assert len(next(batches)) == 0
        writer.write(content[3:cut])
        early = next(batches)
        assert (len(early), len(next(batches))) == (2, 0)
        writer.write(content[cut:])
    assert columns(Packets.join([early, *batches])) == columns(read(content)[0])


@pytest.mark.parametrize(
    "content", [gzip.compress(make.pcap([(SECOND, PACKET)])), b"time,length\n1,42\n"], ids=len
)
@pytest.mark.parametrize("others", [[], [make.pcap(TRAFFIC[:1])]], ids=len)
def test_a_pipe_may_be_one_piece(content, others):
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    packets, _ = read(*others, f"/dev/fd/{reader}")
    os.close(reader)
    assert packets.time.tolist() == [SECOND, START][: 1 + len(others)]


def test_a_piped_table_that_is_cut_short_is_refused():
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(b"time,length\n" + b"1,1400\n" * 100, 0)[:-10])
    os.close(writer)
    with pytest.raises(FedQuicError, match="cut short"):
        read(f"/dev/fd/{reader}")
    os.close(reader)


def test_crafted_lengths_cost_no_memory(tmp_path):
    records = (
        make.pcap_record(START, frame, wire_length=length)
        for port in range(2000, 12_000)
        for frame in [make.ethernet(make.tcp((CLIENT[0], port), SERVER, length=0))]
        for length in (14 + 40 + 1460 * 300, 2**32 - 1)
    )
    (tmp_path / "a").write_bytes(make.pcap_header() + b"".join(records))
    read(make.pcap(TRAFFIC))  # compile first
    source = open_link([tmp_path], "quic", SETTINGS)
    tracemalloc.start()
    for batch in source:
        assert set(batch.opened["flow"]) <= set(batch.flow[::300])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.counts.segments == 3_000_000  # 69 MB, if they were held at once
    assert source.counts.skipped == {"malformed IP header": 10_000}
    assert peak < 25e6
