"""`steer --apply` against the real kernel, in a network namespace of the test's own."""

import re
import shutil
import signal
import subprocess
import sys

import make_captures as make
import pytest
from edge_traffic import FEDQUIC, download, hello, piped, wait_for
from make_models import LARGE, SMALL

POLICY = """
default: ground
trunks_keep_addresses: {keep}
trunks:
  ground: {{mark: 1, dscp: DF}}
  "air }} flush ruleset #": {{mark: 2, dscp: AF21, classes: [google-search]}}
  space: {{mark: 4, dscp: AF31, classes: [youtube]}}
"""
# Someone else's table. It tells which mark a packet leaves with.
WITNESS = """
table inet witness {
  set seen { type mark; flags dynamic; }
  chain before { type filter hook output priority raw; meta mark set 0x100; }
  chain after { type filter hook postrouting priority 0; meta l4proto udp add @seen { mark }; }
}
"""
# Sends a packet with an ECN bit, and prints the traffic class that arrives.
SEND = """
from socket import *
six = AF_INET6, IPPROTO_IPV6, IPV6_TCLASS, IPV6_RECVTCLASS
family, level, send, receive = six if ":" in {0}[0] else (AF_INET, IPPROTO_IP, IP_TOS, IP_RECVTOS)
sender, receiver = socket(family, SOCK_DGRAM), socket(family, SOCK_DGRAM)
sender.bind({0}), sender.setsockopt(level, send, 2)
receiver.bind({1}), receiver.setsockopt(level, receive, 1), receiver.settimeout(10)
sender.sendto(b"", {1})
print(max(receiver.recvmsg(1, 64)[1][0][2]))
"""
CLIENT = "192.168.1.2", 50_000


class Namespace:
    def __init__(self, pid):
        self.enter = ["nsenter", "--target", str(pid), "--net"]

    def run(self, *words, stdin=None):
        done = subprocess.run([*self.enter, *words], input=stdin, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def treatment(self, source, target):
        """Send a packet, and return the mark and DSCP that it leaves with."""
        self.run("nft", "flush set inet witness seen")
        dscp, ecn = divmod(int(self.run(sys.executable, "-c", SEND.format(source, target))), 4)
        assert ecn == 2
        mark = re.search(r"elements = \{ (\w+)", self.run("nft", "list set inet witness seen"))
        return int(mark[1], 16), dscp


@pytest.fixture
def namespace():
    can = all(map(shutil.which, ("nft", "ip", "unshare", "nsenter")))
    if not can or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs nftables, and the right to make a network namespace")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; cat"], **pipes) as holder:
        holder.stdout.readline()
        inside = Namespace(holder.pid)
        ends = (CLIENT, make.SERVER, make.CLIENT6, make.SERVER6)
        setup = "".join(f"address add {address} dev lo\n" for address, _ in ends)
        inside.run("ip", "-batch", "-", stdin=f"link set lo up\n{setup}")
        inside.run("nft", "-f", "-", stdin=WITNESS)
        yield inside


@pytest.fixture
def command(tmp_path, model, namespace):
    def words(keep="true"):
        (policy := tmp_path / "policy.yaml").write_text(POLICY.format(keep=keep))
        return [*namespace.enter, *FEDQUIC, "steer", model, "-", "--policy", policy, "--apply"]

    return words


def test_flows_are_marked_and_moved_and_the_table_goes_at_the_end(namespace, command):
    with piped(*command()) as live:
        assert namespace.treatment(CLIENT, make.SERVER) == (0x100, 0)
        six = make.timed(make.quic_flow("youtube.com", make.CLIENT6, make.SERVER6))
        live.feed(download(50_000, LARGE, [0.9], 30) + six)
        assert [live.row()["trunk"] for _ in range(2)] == ["space"] * 2
        assert namespace.treatment(CLIENT, make.SERVER) == (0x104, 26)
        assert namespace.treatment(make.CLIENT6, make.SERVER6) == (0x104, 26)
        assert namespace.treatment(make.SERVER, CLIENT) == (0x100, 26)
        assert namespace.treatment((CLIENT[0], 50_001), make.SERVER) == (0x100, 0)

        live.feed(download(50_000, SMALL, [5.9, 6.9, 7.9, 8.9, 9.9], 30))
        assert live.row()["trunk"] == "air-flush-ruleset"
        assert namespace.treatment(CLIENT, make.SERVER) == (0x102, 18)
        live.feed(hello(50_000, "example.org", 15.9))
        assert live.row()["action"] == "none"
        assert namespace.treatment(CLIENT, make.SERVER) == (0x100, 0)

        second = subprocess.run(command(), input=b"", capture_output=True)
        assert second.returncode == 1 and b"is running here" in second.stderr
        live.process.send_signal(signal.SIGTERM)
        assert live.process.wait(60) == 0
    assert namespace.run("nft", "list tables") == "table inet witness\n"


def test_a_flow_keeps_its_route_unless_trunks_keep_addresses(namespace, command):
    with piped(*command(keep="false")) as live:
        live.feed(hello(50_000, "youtube.com", 0.9))
        assert live.row()["action"] == "dscp=26"
        assert namespace.treatment(CLIENT, make.SERVER) == (0x100, 26)


def test_after_a_kill_entries_expire_and_a_restart_clears_them(namespace, command):
    with piped(*command()) as live:
        live.feed(hello(50_000, "youtube.com", 0.9))
        live.row()
    left = namespace.run("nft", "list table inet fedquic_steer")
    assert left.count("timeout 3m expires") == 2 and not re.search("drop|reject|queue", left)
    assert namespace.treatment(CLIENT, make.SERVER) == (0x104, 26)
    with piped(*command()):
        assert namespace.treatment(CLIENT, make.SERVER) == (0x100, 0)


def test_a_flushed_table_is_restored_when_a_running_flow_is_renewed(namespace, command):
    with piped(*command()) as live:
        live.feed(hello(50_000, "youtube.com", 0.9))
        live.row()
        namespace.run("nft", "delete table inet fedquic_steer")
        live.feed(download(50_000, LARGE, [40.9]))
        wait_for(lambda: namespace.treatment(CLIENT, make.SERVER) == (0x104, 26))


def test_entries_are_capped_and_the_newest_stay(namespace, command):
    with piped(*command(), "--max-flows", 8) as live:
        live.feed([p for n in range(20) for p in hello(50_000 + n, "youtube.com", 2 * n + 0.9)])
        for _ in range(20):
            live.row()
        assert namespace.run("nft", "list table inet fedquic_steer").count("goto") == 16
        assert namespace.treatment((CLIENT[0], 50_019), make.SERVER) == (0x104, 26)
