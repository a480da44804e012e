"""Loading the data set that the settings name."""

import hashlib
from pathlib import Path

from fedquic_flower.errors import FedQuicError
from fedquic_flower.experiments import requet
from fedquic_flower.experiments.corpus import Corpus, single_flows
from fedquic_flower.experiments.files import files_by_folder, files_corpus, read_files
from fedquic_flower.settings import Data, Settings
from fedquic_flower.traffic.inputs import find_inputs
from fedquic_flower.traffic.names import NameTable
from fedquic_flower.traffic.packets import Packets
from fedquic_flower.traffic.synthetic import synthetic_traffic
from fedquic_flower.traffic.ucdavis import is_download, read_ucdavis, read_ucdavis_tables


def paths_of(listed: str | list[str]) -> list[Path]:
    return [Path(path).expanduser() for path in ([listed] if isinstance(listed, str) else listed)]


def _files(data: Data) -> list[tuple[str, Path]]:
    files = []
    for root in paths_of(data.path or []):
        files += requet.captures(root) if data.name == "requet" else files_by_folder(root)
    if data.name != "gateways":
        for name, listed in (data.gateway_paths or {}).items():
            files += [(name, file) for file in find_inputs(paths_of(listed))]
    if len({file.resolve() for _, file in files}) < len(files):
        raise FedQuicError("a file is listed twice in data.path and data.gateway_paths")
    return files


def fingerprint(data: Data) -> str:
    """A digest of the data's contents, and of the names that can serve as labels."""
    digest = hashlib.sha256()
    for folder, file in _files(data):
        with file.open("rb") as content:
            digest.update(f"{folder}/{file.parent.name}/{file.name}".encode(errors="replace"))
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def load_corpus(settings: Settings, names: NameTable) -> Corpus:
    data = settings.data
    if data.name == "synthetic":
        packets, classes = synthetic_traffic(data.flows, settings.target)
        return single_flows(packets, list(classes), "synthetic traffic")
    if data.name == "ucdavis":
        [path] = paths_of(data.path or [])
        read = (
            read_ucdavis(path) if is_download(path) else read_ucdavis_tables(path, settings.reading)
        )
        return single_flows(*read, "UC Davis")
    if data.name == "gateways" and not data.path:
        return single_flows(Packets.join([]), [], "no labelled traffic")
    recordings, folders = read_files(_files(data), settings, names)
    corpus = files_corpus(recordings, folders, settings)
    if data.name == "requet" and recordings.endpoints is not None:
        return requet.with_truth(corpus, recordings.endpoints)
    return corpus
