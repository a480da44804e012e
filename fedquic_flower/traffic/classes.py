"""Turning the labels of one list of classes into those of another.

Each table ends with NO_LABEL, so that `table[labels]` leaves what is unlabelled as it is.
"""

from collections.abc import Sequence

import numpy as np

from fedquic_flower.traffic.packets import NO_LABEL, OTHER


def positions_in(classes: Sequence[str], shown: Sequence[str]) -> np.ndarray:
    """Return where each of `shown` stands among `classes`, or NO_LABEL."""
    position = {name: label for label, name in enumerate(classes)}
    return np.array([*(position.get(name, NO_LABEL) for name in shown), NO_LABEL], np.int16)


def merge_into(classes: list[str], shown: Sequence[str]) -> np.ndarray:
    """Append what is new in `shown` to `classes`, and return where each of `shown` stands."""
    classes[:] = dict.fromkeys([*classes, *shown])
    return positions_in(classes, shown)


def named_as(classes: Sequence[str], shown: Sequence[str], outside: int = NO_LABEL) -> np.ndarray:
    """Return the class for each name that handshakes can show.

    A name that is no class counts as `other`, or as `outside` if there is no such class.
    """
    own = {name: label for label, name in enumerate(classes) if name != OTHER}
    # Unless handshakes can show every class, a flow that they put in none may be in one.
    foreign = NO_LABEL
    if own.keys() <= set(shown):
        foreign = classes.index(OTHER) if OTHER in classes else outside
    return np.array([*(own.get(name, foreign) for name in shown), NO_LABEL], np.int16)
