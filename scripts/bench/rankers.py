"""Time CMIM, DISR and mRMR beside skfeature's, on a synthetic table, and compare the picks."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from skfeature.function.information_theoretical_based import CMIM, DISR, MRMR
from skfeature.utility.entropy_estimators import entropyd

from fedquic_flower.selection.selectors import CMIMSelector, DISRSelector, MRMRSelector

WANTED_RATIO = 100
CONTESTS = {
    "cmim": (CMIMSelector, CMIM.cmim),
    "disr": (DISRSelector, DISR.disr),
    "mrmr": (MRMRSelector, MRMR.mrmr),
}


def make_table(rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return correlated features of ten values each, as skfeature does not bin, and classes."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(rows, 5))
    mixed = hidden @ rng.normal(size=(5, width)) + rng.normal(size=(rows, width))
    return np.digitize(mixed, np.linspace(-3, 3, 9)), hidden.argmax(axis=1)


def by_definition(features: np.ndarray, labels: np.ndarray, k: int) -> dict[str, list[int]]:
    """Return the picks of the published criteria, with skfeature's function for every entropy."""
    columns, y = [*features.T.tolist(), labels.tolist()], features.shape[1]

    @cache
    def H(*indices: int) -> float:
        return entropyd(list(zip(*(columns[index] for index in indices), strict=True)))

    def score(method: str, picked: list[int], x: int) -> float:
        relevance = H(x) + H(y) - H(x, y)
        if not picked:
            return relevance
        if method == "cmim":
            return min(H(x, s) + H(s, y) - H(x, s, y) - H(s) for s in picked)
        if method == "disr":
            return sum((H(x, s) + H(y) - H(x, s, y)) / H(x, s, y) for s in picked)
        return relevance - sum(H(x) + H(s) - H(x, s) for s in picked) / len(picked)

    picks: dict[str, list[int]] = {method: [] for method in CONTESTS}
    for method, picked in picks.items():
        for _ in range(k):
            left = (x for x in range(y) if x not in picked)
            picked.append(max(left, key=partial(score, method, picked)))
    return picks


def timed(job: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return job(*arguments, **options), time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("-k", type=int, default=10)
    args = parser.parse_args()
    features, labels = make_table(args.rows, args.features)
    expected = by_definition(features, labels, args.k)
    print(f"{args.k} of {args.features} features, {args.rows:,} synthetic rows; CPU seconds")
    passed = True
    for method, (selector, peer) in CONTESTS.items():
        selector(args.k).fit(features[:100], labels[:100])  # loads the compiled code
        fitted, ours = timed(selector(args.k).fit, features, labels)
        picks, theirs = timed(peer, features, labels, mode="index", n_selected_features=args.k)
        print(f"\n{method}: {ours:.3f} against skfeature's {theirs:.1f}, {theirs / ours:.0f} times")
        print(f"  FedQUIC     {fitted.order_.tolist()}")
        print(f"  definition  {expected[method]}")
        print(f"  skfeature   {picks.tolist()}")
        passed &= fitted.order_.tolist() == expected[method] and theirs / ours >= WANTED_RATIO
    verdict = "Passed" if passed else "Failed"
    print(f"\n{verdict}: the definitions' picks, at least {WANTED_RATIO} times faster")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
