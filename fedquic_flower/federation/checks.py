"""Checks on a gateway's reply. Nothing in one is used before it has passed them."""

import numpy as np

from fedquic_flower.federation.parcels import Parcel

MAX_ROWS = 100_000_000
_MAX_SQUARED_ERROR = 2.001  # between two vectors of shares
_MAX_CHANGE = 1e4
_LONGEST_NAME = 64


def fault_in(reply: Parcel, expected: Parcel) -> str | None:
    """Say what is wrong with a reply that should have arrays like those of `expected`.

    A gateway with nothing to learn from sends a count of 0 and only its errors.
    """
    count, claimed = reply.get("count"), reply.get("name", "")
    if not _is_count(count):
        return "its count of rows is missing, negative or absurd"
    if not _is_count(reply.get("named", 0)):
        return "its count of named flows is negative or absurd"
    if not isinstance(claimed, str) or len(claimed) > _LONGEST_NAME:
        return "it gave no usable name"
    arrays = {name: value for name, value in reply.items() if isinstance(value, np.ndarray)}
    wanted = expected.keys() if count else expected.keys() & {"errors"}
    if arrays.keys() != wanted or reply.keys() - wanted - {"count", "named", "name"}:
        return "its reply has the wrong keys"
    for name, array in arrays.items():
        like = np.asarray(expected[name])
        if (array.shape, array.dtype) != (like.shape, like.dtype):
            return f"its {name} have the wrong shape or type"
        if not np.isfinite(array).all():
            return f"its {name} are not finite"
        if name == "probabilities" and array.ndim == 1 and not ((array >= 0) & (array <= 1)).all():
            return "its probabilities are outside 0 to 1"
        if name == "errors" and not _possible(array[..., 0], array[..., 1]):
            return "its errors are impossible"
        if name.startswith("changes") and np.abs(array).max() > _MAX_CHANGE:
            return f"its {name} are absurdly large"
    return None


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_ROWS


def _possible(squares: np.ndarray, windows: np.ndarray) -> bool:
    in_range = (squares >= 0) & (squares <= _MAX_SQUARED_ERROR * windows) & (windows <= MAX_ROWS)
    return bool(in_range.all())
