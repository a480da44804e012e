"""Rows with the shares that a model should give for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lessons:
    inputs: np.ndarray  # rows x features
    targets: np.ndarray  # rows x outputs
    weights: np.ndarray  # positive
    blind: np.ndarray  # the row is of a whole link, not of one flow

    def __len__(self) -> int:
        return len(self.weights)

    @staticmethod
    def join(parts: Sequence["Lessons"]) -> "Lessons":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Lessons(*map(np.concatenate, columns))

    def __getitem__(self, rows: np.ndarray) -> "Lessons":
        return Lessons(*(column[rows] for column in vars(self).values()))

    def sample(self, most: int, rng: np.random.Generator) -> "Lessons":
        """Draw at most so many different rows, favouring them by weight."""
        return self[np.sort(np.argsort(rng.exponential(size=len(self)) / self.weights)[:most])]
