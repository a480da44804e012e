"""From the estimates of streams to the shares of a link, and their score."""

from typing import NamedTuple

import numpy as np


class LinkShares(NamedTuple):
    start: np.ndarray  # of each window, in Unix nanoseconds
    packets: np.ndarray
    bytes: np.ndarray
    shares: np.ndarray  # windows x columns


def link_shares(rows: np.ndarray, estimates: np.ndarray, unit: str) -> LinkShares:
    """Average the estimates of each window's rows, weighted by their traffic."""
    start = rows["start"]
    firsts = np.flatnonzero(np.r_[True, start[1:] != start[:-1]])
    totals = {name: np.add.reduceat(rows[name], firsts) for name in ("packets", "bytes")}
    weighted = np.add.reduceat(estimates * rows[unit][:, None], firsts)
    return LinkShares(
        start[firsts], totals["packets"], totals["bytes"], weighted / totals[unit][:, None]
    )


def score(true: np.ndarray, estimated: np.ndarray) -> float:
    """The RMSE over all windows and classes.

    `estimated` ends with an `unknown` column that `true` lacks. Its errors count, but it is not
    a class, so it does not add to the number that they are averaged over.
    """
    errors = np.square(estimated[:, :-1] - true).sum() + np.square(estimated[:, -1]).sum()
    return float(np.sqrt(errors / true.size))
