import socket
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "scripts"))

from demos.federation_services import Federation


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """A running server on loopback, with the gateways a and b enrolled but not started."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Federation(tmp_path_factory.mktemp("deployment") / "my federation") as federation:
        init = federation.call("init", "--address", f"127.0.0.1:{port}", "--gateways", "a", "b")
        init.check_returncode()
        federation.start_server()
        federation.wait_for()
        yield federation
