"""Running the two apps here: in process, or as a Flower simulation over Ray."""

import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid

from fedquic_flower.errors import FedQuicError
from fedquic_flower.federation.apps import client_app, make_server_app
from fedquic_flower.federation.inline import InlineGrid
from fedquic_flower.settings import Engine

Job = Callable[[Grid], object]
_REGISTERING_SECONDS = 60


@contextmanager
def _quiet_flower() -> Iterator[None]:
    flower = logging.getLogger("flwr")
    level = flower.level
    flower.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        flower.setLevel(level)


def run_inline(job: Job, node_configs: list[dict[str, Any]]) -> None:
    with _quiet_flower():
        grid = InlineGrid(client_app, node_configs)
        make_server_app(lambda grid, _: job(grid))(grid, Context(1, 0, {}, RecordDict(), {}))


def _start_ray(engine: Engine, cpus: int) -> None:
    # Ray reads this on import: without it, it would listen on the machine's outward address.
    if engine.address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    if engine.address is not None:
        try:
            ray.init(engine.address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise FedQuicError(
                f"cannot reach the Ray cluster at {engine.address}: {error}"
            ) from error
        return
    # Ray asks the cloud providers' metadata addresses where it is, unless ~ holds this file.
    home = Path(tempfile.gettempdir(), f"fedquic-ray-home-{os.getuid()}")
    home.mkdir(mode=0o700, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with patch.dict(os.environ, HOME=str(home)):
        ray.init(
            "local", num_cpus=cpus, include_dashboard=False, object_store_memory=1 << 28, **quiet
        )


def run_over_ray(job: Job, nodes: int, engine: Engine) -> None:
    with _quiet_flower(), warnings.catch_warnings(action="ignore"):
        _start_ray(engine, min(nodes, len(os.sched_getaffinity(0))))
        from flwr.simulation import run_simulation

        run_simulation(
            make_server_app(lambda grid, _: job(grid)),
            client_app,
            nodes,
            backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
        )


def simulated_nodes(grid: Grid) -> int:
    """How many nodes Flower gives the run. It registers them while the ServerApp starts."""
    deadline, count = time.monotonic() + _REGISTERING_SECONDS, 0
    while time.monotonic() < deadline:
        before, count = count, len(list(grid.get_node_ids()))
        if count == before > 0:
            return count
        time.sleep(0.3)
    raise FedQuicError(f"Flower gave the run no nodes within {_REGISTERING_SECONDS} s")
