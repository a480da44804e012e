"""Rows with the shares that a model should give for them."""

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

    def __getitem__(self, rows: np.ndarray) -> "Lessons":
        return Lessons(*(column[rows] for column in vars(self).values()))

    def sample(self, most: int, rng: np.random.Generator) -> "Lessons":
        """Draw at most so many different rows, favouring them by weight."""
        return self[np.sort(np.argsort(rng.exponential(size=len(self)) / self.weights)[:most])]

    def batches(
        self, steps: int, size: int, rng: np.random.Generator
    ) -> tuple["Lessons", np.ndarray]:
        """Draw each row as often as its weight says, to within one, in random order.

        Return the rows that were drawn, and each step's numbers among them.
        """
        draws = steps * size
        cumulative = np.cumsum(self.weights, dtype=np.float64)
        reached = np.floor(cumulative * (draws / cumulative[-1]) + rng.random())
        counts = np.diff(np.r_[0, reached[:-1].clip(max=draws), draws]).astype(np.int64)
        drawn = np.flatnonzero(counts)
        order = rng.permutation(np.repeat(np.arange(len(drawn), dtype=np.int32), counts[drawn]))
        return self[drawn], order.reshape(steps, size)
