"""Fixtures for black-box tests. Each of these puts the test in a private network namespace."""

from pathlib import Path
from typing import Callable, Iterator

import pytest

from harness.cluster import Cluster
from harness.daemon import QUICK, Apilb
from harness.network import Network, private_network
from harness.server import Server


@pytest.fixture
def network() -> Iterator[Network]:
    with private_network() as made:
        yield made


@pytest.fixture
def cluster(network: Network) -> Iterator[Cluster]:
    """A mock control plane with no servers yet."""
    made = Cluster()
    yield made
    made.close()


@pytest.fixture
def serve(network: Network) -> Iterator[Callable[[Server], Server]]:
    """Starts a server, and kills it after the test."""
    servers = []

    def start(server: Server) -> Server:
        servers.append(server)
        server.start()
        return server

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def bare_apilb(tmp_path: Path) -> Apilb:
    """A module may override this, to run `apilb` in another way."""
    return Apilb(tmp_path)


@pytest.fixture
def apilb(cluster: Cluster, bare_apilb: Apilb) -> Iterator[Apilb]:
    """Not started yet. It has a node's kubeconfig for `cluster`, and short intervals."""
    daemon = bare_apilb
    daemon.kubeconfig.write_text(cluster.kubeconfig())
    daemon.configure(**QUICK)
    yield daemon
    try:
        daemon.stop()
    finally:
        print(daemon.log)
