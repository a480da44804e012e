"""Users' captures and tables as a corpus, labelled by subfolder, by column or by handshake."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from fedquic_flower.errors import FedQuicError
from fedquic_flower.experiments.corpus import Corpus
from fedquic_flower.settings import Settings
from fedquic_flower.traffic.inputs import find_inputs
from fedquic_flower.traffic.names import NameTable, class_name
from fedquic_flower.traffic.packets import NO_LABEL, OTHER, QUIC_CLASSES, UNKNOWN
from fedquic_flower.traffic.recordings import Recordings, read_recordings

# With fewer recordings, or fewer of some class, whole recordings would make a poor test set.
_RECORDINGS_TO_SPLIT, _RECORDINGS_PER_CLASS = 15, 5


def files_by_folder(root: Path) -> list[tuple[str, Path]]:
    """Each traffic file under `root`, with the name of the subfolder it is in, or ""."""
    found = find_inputs([root])
    return [(_subfolder(file, root), file) for file in found]


def _subfolder(file: Path, root: Path) -> str:
    parts = file.relative_to(root).parts
    return parts[0] if len(parts) > 1 else ""


def folder_classes(folders: Sequence[str], target: str) -> list[str] | None:
    """The class that each file's subfolder names, or None if subfolders cannot be the labels."""
    classes = [class_name(folder) for folder in folders]
    usable = set(classes) <= set(QUIC_CLASSES) if target == "quic" else all(classes)
    return classes if usable and UNKNOWN not in classes else None


def _grouped(files: list[tuple[str, Path]], one_link: bool) -> tuple[list[str], list[list[Path]]]:
    links = groupby(
        sorted(files), lambda entry: (entry[0], entry[1].parent if one_link else entry[1])
    )
    pairs = [(key[0], [file for _, file in entries]) for key, entries in links]
    return [folder for folder, _ in pairs], [pieces for _, pieces in pairs]


def read_files(
    files: list[tuple[str, Path]], settings: Settings, names: NameTable
) -> tuple[Recordings, list[str]]:
    """Return the recordings, and the folder of each."""
    folders, recordings = _grouped(files, settings.data.one_link)
    return read_recordings(recordings, settings.target, settings.reading, names), folders


def files_corpus(read: Recordings, folders: list[str], settings: Settings) -> Corpus:
    data, flows = settings.data, read.flows
    origin = data.path or "data.gateway_paths"
    shown = flows.labels()
    from_tables = read.endpoints is None
    by_folder = folder_classes(folders, settings.target)
    how = data.labels
    if how == "auto":
        folders_are_sites = data.gateway_per_folder or data.gateway_paths
        how = "column" if from_tables and (shown != NO_LABEL).any() else "handshake"
        if how == "handshake" and by_folder and len(set(by_folder)) > 1 and not folders_are_sites:
            how = "subfolder"
    if how == "subfolder" and not by_folder:
        wanted = "`quic` or `other`" if settings.target == "quic" else "for its class"
        raise FedQuicError(f"{origin}: every file must be in a subfolder that is named {wanted}")
    if how == "column" and not from_tables:
        raise FedQuicError(f"{origin}: data.labels=column needs packet tables, not captures")

    if how == "subfolder" and by_folder:
        present = set(by_folder)
    else:
        present = {read.classes[label] for label in np.unique(shown) if label != NO_LABEL}
    classes = QUIC_CLASSES if settings.target == "quic" else in_order(present)
    if len(present) < (1 if settings.init_model or data.name == "gateways" else 2):
        raise FedQuicError(
            f"{origin}: labels by {how} give {', '.join(present) or 'no class'}, and training "
            "needs two classes; see data.labels, reading.label_column and reading.names"
        )
    as_class = np.array([*(_position(name, classes) for name in read.classes), NO_LABEL], np.int16)
    named = np.full_like(shown, NO_LABEL) if from_tables else as_class[shown]
    if how == "subfolder" and by_folder:
        labels = np.array([classes.index(name) for name in by_folder], np.int16)[read.recording]
        flows = flows.relabelled(np.repeat(labels, flows.sizes))
    else:
        labels, flows = as_class[shown], flows.relabelled(as_class[flows.packets.label])

    holds = np.zeros((len(folders), len(classes) + 1), bool)
    holds[read.recording, labels] = True
    holds = holds[:, :-1]
    by_capture = data.name == "requet" or (
        len(folders) >= _RECORDINGS_TO_SPLIT and holds.sum(axis=0).min() >= _RECORDINGS_PER_CLASS
    )
    folder = np.array(folders)
    return Corpus(
        flows,
        classes,
        labels,
        named,
        read.recording,
        read.recording if by_capture else np.arange(len(flows)),
        np.unique(folder, return_inverse=True)[1] if by_capture else labels.astype(np.int64) + 1,
        folder if by_capture else folder[read.recording],
        bool(holds.sum(axis=1).max() == 1),
        f"{len(folders)} recordings, labelled by {how}, split by {'capture' if by_capture else 'flow'}",
    )


def in_order(classes: set[str]) -> tuple[str, ...]:
    return tuple(sorted(classes, key=lambda name: (name == OTHER, name)))


def _position(name: str, classes: tuple[str, ...]) -> int:
    return classes.index(name) if name in classes else NO_LABEL
