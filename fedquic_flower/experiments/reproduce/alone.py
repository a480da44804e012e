"""The baseline in which gateways learn nothing from one another."""

import copy
from collections.abc import Callable
from pathlib import Path

from fedquic_flower.experiments.run import Run
from fedquic_flower.experiments.scores import scores
from fedquic_flower.federation import engines
from fedquic_flower.federation.coordinator import Coordinator, begin
from fedquic_flower.federation.progress import Checkpoint
from fedquic_flower.federation.strategy import FedQuicStrategy


def alone_scores(run: Run, scratch: Path, say: Callable[[str], None]) -> dict[str, float]:
    """Each gateway's test score as a federation of one: the same Step 0, labels and method."""
    start, found = begin(run.server, run.brief, None), {}
    checkpoint = Checkpoint(scratch / "alone.safetensors", "")
    for name, node in zip(run.prepared.gateways, run.node_configs(scratch), strict=True):
        progress = copy.deepcopy(start)
        coordinator = Coordinator(run.server, run.brief, progress, False, lambda model: {})
        strategy = FedQuicStrategy(run.settings, run.brief, coordinator, checkpoint, 1, say)
        engines.run_inline(strategy.start, [node])
        found[name] = scores(progress.best, run.test)["score"]
    return found
