"""The model file: safetensors, with a JSON description. It holds no code."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedquic_flower.errors import FedQuicError
from fedquic_flower.features.windows import FEATURE_SETS
from fedquic_flower.files import write_atomically
from fedquic_flower.model.model import TARGETS, UNITS, Model
from fedquic_flower.model.network import Network, Scaling

FORMAT_VERSION = 2
MAX_FILE_BYTES = 256 << 20
_DESCRIBED = (
    "features",
    "classes",
    "target",
    "window",
    "unit",
    "per_flow",
    "names",
    "decline_above",
)
_IMPLIED_BY_FORMAT_1 = {"decline_above": 0.95}


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    contents = b"".join(arrays[name].tobytes() for name in sorted(arrays))
    return hashlib.sha256(description.encode() + contents).hexdigest()


def model_to_bytes(model: Model) -> bytes:
    arrays = {
        name: np.ascontiguousarray(array, np.float32)
        for name, array in (vars(model.network) | vars(model.scaling)).items()
    }
    description = json.dumps({name: getattr(model, name) for name in _DESCRIBED})
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "fedquic": description,
        "sha256": _checksum(description, arrays),
    }
    return safetensors.numpy.save(arrays, metadata)


def save_model(model: Model, path: Path) -> None:
    write_atomically(path, model_to_bytes(model))


def read_metadata(content: bytes) -> dict[str, str]:
    """The metadata of a valid safetensors file; the library reads it only from a path."""
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]


def model_from_bytes(content: bytes, origin: str) -> Model:
    try:
        arrays, metadata = safetensors.numpy.load(content), read_metadata(content)
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise FedQuicError(
                f"{origin}: the model has format version {version}, and this FedQUIC reads up "
                f"to {FORMAT_VERSION}; upgrade FedQUIC"
            )
        if metadata["sha256"] != _checksum(metadata["fedquic"], arrays):
            raise ValueError("its checksum does not match")
        described = json.loads(metadata["fedquic"])
        if version == 1:
            described = _IMPLIED_BY_FORMAT_1 | described
        model = Model(
            Network(*(arrays[field.name] for field in fields(Network))),
            Scaling(arrays["mean"], arrays["scale"]),
            **described | {name: tuple(described[name]) for name in ("features", "classes")},
        )
        _check(model, arrays)
    except (SafetensorError, ValueError, TypeError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FedQuicError(f"{origin}: damaged, or not a FedQUIC model file: {cause}") from error
    return model


def load_model(path: str | Path) -> Model:
    """Read a model file. One that is damaged, or of a newer format, raises FedQuicError."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FedQuicError(f"{path}: cannot read the model: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise FedQuicError(f"{path}: not a FedQUIC model file: it is too large to be one")
    return model_from_bytes(content, str(path))


def _check(model: Model, arrays: dict[str, np.ndarray]) -> None:
    inputs, hidden = len(model.features), model.network.hidden_bias.size
    heads, outputs = model.network.output_bias.shape
    if heads not in (1 + model.per_flow, 2) or outputs - len(model.classes) not in (0, 1):
        raise ValueError("its output layer does not fit its classes")
    shapes = {
        "mean": (inputs,),
        "scale": (inputs,),
        "hidden_weight": (inputs, hidden),
        "hidden_bias": (hidden,),
        "output_weight": (heads, hidden, outputs),
        "output_bias": (heads, outputs),
    }
    for name, shape in shapes.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} is not a finite array of shape {shape}")
    if not inputs or not any(set(model.features) <= set(s) for s in FEATURE_SETS.values()):
        raise ValueError("it names features that this FedQUIC does not have")
    if model.target not in TARGETS or model.unit not in UNITS:
        raise ValueError("its target or unit is not a known one")
    if not 0 < model.decline_above < 1:
        raise ValueError("its bar for `unknown` must lie between 0 and 1")
    if not model.window > 0 or not (model.scaling.scale > 0).all():
        raise ValueError("its window and scales must be positive")
