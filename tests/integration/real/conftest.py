"""In this directory `cluster` is a real one, and `apilb` runs on one of its nodes."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness.daemon import Apilb
from harness.wait import wait_for
from lab import Cluster, Node
from lab.host import kubernetes_minor
from lab.node import KUBELET_CONF

CONF = Path(__file__).parents[3] / "conf"

# For each shipped manifest, something that only it lets a node do.
GRANTS = {
    "rbac.yaml": {"verb": "watch", "namespace": "default", "group": "discovery.k8s.io",
                  "resource": "endpointslices", "name": "kubernetes"},
    "rbac-pools.yaml": {"verb": "list", "namespace": "kube-system",
                        "group": "coordination.k8s.io", "resource": "leases"},
}


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    flags = ["--shutdown-delay-duration=3s"]
    # Without this, an apiserver that has open watches takes a minute to stop.
    if kubernetes_minor() >= 27:
        flags.append("--shutdown-watch-termination-grace-period=1s")
    with Cluster(tmp_path_factory.mktemp("lab"), apiservers=3, spares=1, flags=flags) as made:
        yield made


@pytest.fixture
def cluster(control_plane: Cluster) -> Cluster:
    """Three ready apiservers, whatever the last test did to them, and a spare that is down."""
    control_plane.heal()
    return control_plane


@pytest.fixture
def bare_node(cluster: Cluster) -> Iterator[Node]:
    made = cluster.add_node()
    yield made
    made.close()


@pytest.fixture
def node(bare_node: Node) -> Node:
    """It has a plain node's credentials."""
    bare_node.enrol()
    return bare_node


@pytest.fixture
def apilb(bare_node: Node, tmp_path: Path) -> Iterator[Apilb]:
    """Not started yet. Every setting is the default."""
    daemon = Apilb(tmp_path, bare_node.prefix, bare_node.namespace)
    daemon.configure(kubeconfig=KUBELET_CONF)
    yield daemon
    try:
        daemon.stop()
    finally:
        print(daemon.log)


def set_rbac(cluster: Cluster, manifest: str, granted: bool) -> None:
    cluster.kubectl("create" if granted else "delete", "--filename", CONF / manifest)
    review = {"spec": {"groups": ["system:nodes"], "resourceAttributes": GRANTS[manifest]}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: all(server.client.post(path, review)["status"]["allowed"] == granted
                         for server in cluster.apiservers), "every apiserver to see the change")


@pytest.fixture
def grant(cluster: Cluster) -> Iterator[Callable[[str], None]]:
    """Applies a manifest from conf/ for the length of the test."""
    applied = []

    def apply(manifest: str) -> None:
        applied.append(manifest)
        set_rbac(cluster, manifest, True)

    yield apply
    for manifest in applied:
        set_rbac(cluster, manifest, False)
