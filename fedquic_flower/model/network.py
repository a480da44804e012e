"""The one-hidden-layer network as plain arrays, and its forward pass in NumPy."""

from dataclasses import dataclass

import numpy as np

# Scaled inputs are clipped, so that a link far busier than any in training stays in range.
INPUT_LIMIT = 6.0


@dataclass(frozen=True)
class Scaling:
    mean: np.ndarray
    scale: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = np.subtract(features, self.mean, dtype=np.float32)
        scaled /= self.scale
        return np.clip(scaled, -INPUT_LIMIT, INPUT_LIMIT, out=scaled)

    def __getitem__(self, columns: np.ndarray) -> "Scaling":
        return Scaling(self.mean[columns], self.scale[columns])


@dataclass(frozen=True)
class Network:
    """inputs -> ReLU layer -> softmax over the classes and, last, `unknown`.

    The output layer has two heads: 0 judges single flows, and 1 whole links.
    """

    hidden_weight: np.ndarray  # inputs x hidden
    hidden_bias: np.ndarray  # hidden
    output_weight: np.ndarray  # 2 x hidden x outputs
    output_bias: np.ndarray  # 2 x outputs

    def probabilities(self, inputs: np.ndarray, blind: bool) -> np.ndarray:
        hidden = inputs @ self.hidden_weight
        hidden += self.hidden_bias
        np.maximum(hidden, 0, out=hidden)
        logits = hidden @ self.output_weight[int(blind)] + self.output_bias[int(blind)]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
