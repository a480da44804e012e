"""What messages carry: named arrays, numbers and text. Also the form that weights travel in."""

import numpy as np

from fedquic_flower.features.examples import Examples
from fedquic_flower.features.windows import positions
from fedquic_flower.federation.brief import Brief
from fedquic_flower.model.model import Model
from fedquic_flower.model.network import Network, Scaling

Parcel = dict[str, np.ndarray | int | float | str]

# A gateway keeps these between messages, so each is sent only when it changes.
STANDING = ("brief", "features", "scaling", "weights", "weights-scales")
NUMBER_BYTES = 8
_BLOCK = 32  # 8-bit weights share a scale with so many neighbours


def payload_bytes(parcel: Parcel) -> int:
    """The bytes of the arrays and numbers. Text, which is settings and names, is not payload."""
    arrays = sum(value.nbytes for value in parcel.values() if isinstance(value, np.ndarray))
    return arrays + NUMBER_BYTES * sum(isinstance(value, int | float) for value in parcel.values())


def encode(name: str, vector: np.ndarray, bits: int) -> Parcel:
    if bits == 32:
        return {name: vector.astype(np.float32)}
    largest = np.maximum.reduceat(np.abs(vector), np.arange(0, len(vector), _BLOCK))
    scales = largest.clip(1e-4, 6e4).astype(np.float16)
    levels = np.rint(vector / _spread(scales, len(vector))).clip(-127, 127)
    return {name: levels.astype(np.int8), f"{name}-scales": scales}


def decode(name: str, parcel: Parcel) -> np.ndarray:
    vector = np.asarray(parcel[name], np.float32)
    if f"{name}-scales" not in parcel:
        return vector
    return vector * _spread(np.asarray(parcel[f"{name}-scales"]), len(vector))


def _spread(scales: np.ndarray, size: int) -> np.ndarray:
    return np.repeat(scales.astype(np.float32) / 127, _BLOCK)[:size]


def encode_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.astype(np.float16)


def feature_names(numbers: object, brief: Brief) -> tuple[str, ...]:
    return tuple(brief.feature_set[number] for number in np.asarray(numbers))


def upload(examples: Examples, per_flow: bool) -> Parcel:
    """Centralised regression's message. A model of links needs windows' features and shares."""
    if per_flow:
        return dict(vars(examples))
    shares = examples.to_link(
        examples.labels[examples.flow][:, None] == np.arange(examples.truth.shape[1])
    )
    return {"link_values": examples.link_values, "shares": shares.astype(np.float16)}


def uploaded(parcel: Parcel) -> Examples:
    arrays = {name: np.asarray(value) for name, value in parcel.items() if name != "name"}
    return Examples.of_shares(**arrays) if "shares" in arrays else Examples(**arrays)


def model_parcel(model: Model, brief: Brief) -> Parcel:
    return {
        "features": positions(model.features, brief.method.features),
        "scaling": np.array([model.scaling.mean, model.scaling.scale], np.float16),
        **encode("weights", model.network.vector(), brief.method.bits),
    }


def model_of(parcel: Parcel, brief: Brief) -> Model:
    features = feature_names(parcel["features"], brief)
    network = Network.from_vector(decode("weights", parcel), len(features), *brief.output_shape)
    return brief.model(network, Scaling(*np.asarray(parcel["scaling"], np.float32)), features)
