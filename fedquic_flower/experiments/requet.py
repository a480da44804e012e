"""The Requet data set: YouTube sessions that mix QUIC and TCP, in a folder for each group."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedquic_flower.errors import FedQuicError
from fedquic_flower.experiments.corpus import Corpus
from fedquic_flower.experiments.files import files_by_folder
from fedquic_flower.experiments.splits import split
from fedquic_flower.traffic.packets import OTHER, QUIC_CLASSES

_UDP, _HTTPS = 17, 443


def captures(root: Path) -> list[tuple[str, Path]]:
    """Each capture with its group. The download also holds logs and tables, which are left."""
    found = [(group, file) for group, file in files_by_folder(root) if ".pcap" in file.name]
    if not found:
        raise FedQuicError(f"{root}: found no captures; expected GROUP/PCAP_FILES/*.pcap")
    return sorted(found)


def with_truth(corpus: Corpus, endpoints: np.ndarray) -> Corpus:
    """Count UDP on port 443 as QUIC, with or without a handshake. That holds for this data only."""
    on_port = (endpoints["server_port"] == _HTTPS) | (endpoints["client_port"] == _HTTPS)
    quic, other = QUIC_CLASSES.index("quic"), QUIC_CLASSES.index(OTHER)
    is_quic = (corpus.named == quic) | (on_port & (endpoints["protocol"] == _UDP))
    labels = np.where(is_quic, quic, other).astype(np.int16)
    flows = corpus.flows.relabelled(np.repeat(labels, corpus.flows.sizes))
    description = f"Requet, {len(corpus.group)} captures"
    return replace(corpus, flows=flows, labels=labels, overlay=False, description=description)


def split_captures(
    path: str | Path, seed: int, server_share: float
) -> tuple[list[Path], dict[str, list[Path]], list[Path]]:
    """Return the captures of the server, of each group's gateway and of the test set."""
    groups, files = map(np.array, zip(*captures(Path(path)), strict=True))
    test, server, rest = split(
        np.unique(groups, return_inverse=True)[1], seed, server_share, None, False
    )
    gateways = {str(name): list(files[rest[groups[rest] == name]]) for name in np.unique(groups)}
    return list(files[server]), gateways, list(files[test])
