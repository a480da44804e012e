"""Step 5's guard: what held-out labelled traffic says of two models."""

import numpy as np

from fedquic_flower.federation.merging import capped

SERVER = "the server"  # no gateway can have this name
_LIARS = 0.2  # the part of the gateways whose reports may be false
# Errors come a few flows at a time, each lasting many windows. So a squared error over n windows
# is off by about _CHANCE / sqrt(n) of itself, and a lucky model must not bar all later ones.
_CHANCE, _WIDEST_MARGIN = 15, 0.5

# For each party: [per flow, blind] x [sum of squared errors, windows]
Reports = dict[str, np.ndarray]


def held_out_error(reports: Reports, classes: int) -> float | None:
    """The RMSE over all the parties' held-out traffic, or None if they have none."""
    squares, windows = sum(reports.values(), np.zeros((2, 2))).sum(axis=0)
    return float(np.sqrt(squares / windows / classes)) if windows else None


def no_worse(candidate: Reports, incumbent: Reports, allowing_for_chance: bool = False) -> bool:
    """Compare two models where both were tried. Without evidence, the candidate loses.

    The gateways that speak most for it and most against it are counted as if they had said
    only as much as the next ones, so a few false reports cannot decide. `allowing_for_chance`
    lets the candidate be worse by as much as so few windows cannot tell from luck.
    """
    parties = [
        name
        for name in sorted(candidate.keys() & incumbent.keys())
        if min(candidate[name][:, 1].sum(), incumbent[name][:, 1].sum()) > 0
    ]
    if not parties:
        return False
    new, old = (np.array([r[name].sum(axis=0) for name in parties]) for r in (candidate, incumbent))
    windows = capped(np.minimum(new, old)[:, 1])
    margin = allowing_for_chance * min(_CHANCE / np.sqrt(windows.sum()), _WIDEST_MARGIN)
    harm = (new[:, 0] / new[:, 1] - (1 + margin) * old[:, 0] / old[:, 1]) * windows
    gateways = np.array([name != SERVER for name in parties])
    if cut := round(_LIARS * gateways.sum() - 0.1):
        ranked = np.sort(harm[gateways])
        harm[gateways] = harm[gateways].clip(ranked[cut], ranked[-cut - 1])
    return bool(harm.sum() <= 0)
