"""The figures that the paper prints, in the shape of those measured here."""

from typing import Any

from fedquic_flower.features.percentiles import NAMES

SELECTORS = {
    "cross_entropy": "Cross-entropy",
    "anova": "ANOVA",
    "cmim": "CMIM",
    "disr": "DISR",
    "mrmr": "mRMR",
}


def _selection(score: float, *numbers: int) -> dict[str, Any]:
    """The paper numbers its features from 1, in the order of NAMES."""
    return {"score": score, "features": [NAMES[number - 1] for number in numbers]}


PRINTED: dict[str, dict[str, Any]] = {
    "all": _selection(0.0121, *range(1, 10)),
    "cross_entropy": _selection(0.0122, 3, 6, 7, 8, 9),
    "anova": _selection(0.0127, 2, 4, 7, 8, 9),
    "cmim": _selection(0.0123, 3, 6, 7, 8, 9),
    "disr": _selection(0.0133, 1, 3, 7, 8, 9),
    "mrmr": _selection(0.0133, 1, 2, 7, 8, 9),
    "cr": {"score": 0.0122, "payload_bytes": 5_800_000},
    "fr": {"score": 0.0152, "payload_bytes": 440_000, "model_rounds": 8},
    "rfr": {
        "score": 0.0219,
        "payload_bytes": 315_000,
        "selection_payload_bytes": 108_000,
        "model_rounds": 10,
        "selection_rounds": 12,
    },
}
