"""Fixtures for the tests of a release."""

import functools
import http.server
import threading
from pathlib import Path
from typing import Iterator

import pytest

from harness.network import Network
from release.files import directory
from system.service import Service, bare_node


@pytest.fixture
def bare(network: Network, tmp_path: Path) -> Iterator[Service]:
    with bare_node(tmp_path) as service:
        yield service


@pytest.fixture
def site(network: Network) -> Iterator[str]:
    """The URL of the release, in the test's own network."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(directory()))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
