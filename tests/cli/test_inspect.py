import json
import subprocess
import sys

import make_captures as make

from fedquic_flower.cli.main import main
from fedquic_flower.traffic import summary

FLOWS = [*make.quic_flow("www.youtube.com"), *make.tls_flow("example.org")]


def inspect(tmp_path, capsys, packets, *options):
    (tmp_path / "a.pcap").write_bytes(make.pcap(make.timed(packets)))
    assert main(["inspect", str(tmp_path / "a.pcap"), *options]) == 0
    return capsys.readouterr().out


def test_a_pipe_gives_json_without_heavy_imports():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fedquic_flower", "inspect", "-", "--json"],
        input=make.pcapng(make.timed(FLOWS), "raw"),
        capture_output=True,
        check=True,
    )
    found = json.loads(result.stdout)
    assert (found["packets"], found["bytes"]) == (len(FLOWS), sum(map(len, FLOWS)))
    assert (found["quic_packets"], found["skipped"]) == (4, {})
    assert found["server_names"] == ["example.org", "www.youtube.com"]
    assert found["services"] == {"other": 4, "unknown": 2, "youtube": 4}
    imported = {line.split()[-1] for line in result.stderr.decode().splitlines()}
    assert "numba" in imported and not imported & {"pandas", "pyarrow", "torch", "hydra"}


def test_options_reach_the_reader(tmp_path, capsys):
    (names := tmp_path / "names.yaml").write_text("mine: [example.org]")
    options = "--json", "--max-flows", "1", "--mtu", "1300", "--names", str(names)
    found = json.loads(inspect(tmp_path, capsys, FLOWS, *options))
    assert (found["evictions"], found["merged"], found["services"]["mine"]) == (1, 3, 7)


def test_a_name_cannot_control_the_terminal(tmp_path, capsys):
    hello = make.tls_records(make.client_hello("abcdefg.org")).replace(
        b"abcdefg", b"\x1b[2J\n\x9b."
    )
    text = inspect(tmp_path, capsys, [make.tcp(make.CLIENT, make.SERVER, hello)])
    assert r"  \x1b[2j\n\x9b..org" in text.splitlines()


def test_the_list_of_names_is_bounded(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(summary, "MAX_LISTED_NAMES", 1)
    found = json.loads(inspect(tmp_path, capsys, FLOWS, "--json"))
    assert (found["server_names"], found["unlisted_names"]) == (["www.youtube.com"], 1)
