"""All that a run knows between rounds, and its checkpoint."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedquic_flower.errors import FedQuicError
from fedquic_flower.files import write_atomically
from fedquic_flower.model.file import model_from_bytes, model_to_bytes, read_metadata
from fedquic_flower.model.model import Model

CHECKPOINT_VERSION = 1


@dataclass
class Progress:
    run: str
    first: Model  # of Step 0, or the one that the run started from
    working: Model  # what gateways train from
    best: Model  # the global model: the last working one that the guard let through
    velocity: np.ndarray
    probabilities: np.ndarray  # of selecting each feature of the set
    version: int = 0  # of the working model; the first is 0
    best_version: int = 0
    round: int = 0  # model rounds finished
    best_round: int = 0
    selected_after: int | None = None  # the model round after which the last selection ended
    selecting: int = 0  # finished rounds of a selection that is under way
    stop: str | None = None
    # Each party's held-out errors, as lists, for the "first", "working" and "best" model, and
    # for the one with the "lowest" of them.
    errors: dict[str, dict[str, Any]] = field(default_factory=dict)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    selection_rounds: list[dict[str, Any]] = field(default_factory=list)
    costs: dict[str, dict[str, Any]] = field(default_factory=dict)
    absences: list[dict[str, str]] = field(default_factory=list)
    aggregator: dict[str, np.ndarray] = field(default_factory=dict)  # what it remembers

    def reports(self, model: str, for_score: bool = False) -> dict[str, np.ndarray]:
        parties = self.errors.get(model, {})
        return {name: np.array(errors[int(for_score)]) for name, errors in parties.items()}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    recipe: str  # a digest of the settings and data; only the same run resumes

    def save(self, progress: Progress) -> None:
        arrays, notes = {}, {}
        for name, value in vars(progress).items():
            if isinstance(value, Model):
                arrays[f"model:{name}"] = np.frombuffer(model_to_bytes(value), np.uint8)
            elif name == "aggregator":
                arrays |= {f"aggregator:{key}": array for key, array in value.items()}
            elif isinstance(value, np.ndarray):
                arrays[name] = value
            else:
                notes[name] = value
        metadata = {
            "format_version": str(CHECKPOINT_VERSION),
            "recipe": self.recipe,
            "notes": json.dumps(notes),
        }
        write_atomically(self.path, safetensors.numpy.save(arrays, metadata))

    def load(self) -> Progress | None:
        if not self.path.exists():
            return None
        advice = "move it away to start afresh, or choose another output_dir"
        try:
            content = self.path.read_bytes()
            arrays, metadata = safetensors.numpy.load(content), read_metadata(content)
            if int(metadata["format_version"]) > CHECKPOINT_VERSION:
                raise FedQuicError(f"{self.path}: written by a newer FedQUIC; {advice}")
            if metadata["recipe"] != self.recipe:
                raise FedQuicError(
                    f"{self.path}: belongs to an unfinished run with other settings or data; "
                    + advice
                )
            values = json.loads(metadata["notes"])
            for name, array in arrays.items():
                kind, _, key = name.partition(":")
                if kind == "model":
                    values[key] = model_from_bytes(array.tobytes(), str(self.path))
                elif kind == "aggregator":
                    values.setdefault(kind, {})[key] = array
                else:
                    values[name] = array
            return Progress(**values)
        except (SafetensorError, ValueError, TypeError, KeyError) as error:
            raise FedQuicError(f"{self.path}: the checkpoint is damaged; {advice}") from error
