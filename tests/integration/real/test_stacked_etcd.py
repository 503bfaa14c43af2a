"""Three apiservers that each know only their own etcd member, as kubeadm sets them up."""

import contextlib
import time

import pytest

from harness.daemon import Apilb
from lab import Cluster
from lab.node import KUBELET_CONF
from lab.stall import StallMeter

from .support import Watch, addresses

FREEZE_SECONDS = 2.5
OUTLASTED, FREED_BY = 3, 6.5  # what apilb promises a quiet connection
NODES = 4
ATTEMPTS = 8


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stacked"), stacked=True) as made:
        yield made


@contextlib.contextmanager
def watching(cluster, node, victim):
    """A fresh apilb on the node, which knows every server, and a quiet watch on the victim."""
    apilb = Apilb(cluster.directory / node.name, node.prefix, node.namespace)
    try:
        # Alone at first: on a busy machine `prefer` may yield to a server that answers sooner.
        apilb.start(server=victim.address, discovery="off", kubeconfig=KUBELET_CONF)
        with contextlib.closing(Watch(cluster, node)) as watch:
            assert apilb.reload(server=addresses(cluster), prefer=victim.ip, discovery=None)
            apilb.wait_state("ready", *addresses(cluster))
            assert not watch.ended and apilb.server(victim.address)["connections"] == 1
            yield watch
    finally:
        apilb.stop()
        print(apilb.log)


def freeze_briefly(cluster, nodes, part):
    """Freezes an etcd follower, or its apiserver. Returns how long a direct request stalled, and
    how many watches were cut."""
    member = cluster.etcd.followers()[0]
    victim, = (server for server in cluster.apiservers if server.etcd is member)
    frozen = member if part == "follower" else victim.process
    with contextlib.ExitStack() as stack:
        watches = [stack.enter_context(watching(cluster, node, victim)) for node in nodes]
        # A request that waits makes apilb look at the server early. It may itself be cut.
        stack.enter_context(StallMeter([node.client for node in nodes]))
        with StallMeter([victim.client]) as stall:
            frozen.freeze()
            time.sleep(FREEZE_SECONDS)
            frozen.thaw()
            time.sleep(FREED_BY + 1 - FREEZE_SECONDS)
        kept = [watch for watch in watches if not watch.ended]
        for watch in kept:
            watch.check()
        return stall.longest, len(watches) - len(kept)


@pytest.mark.parametrize("part", ["follower", "apiserver"])
def test_brief_freeze_cuts_no_quiet_watch(cluster, part):
    nodes = [cluster.add_node() for _ in range(NODES)]
    for node in nodes:
        node.enrol()

    for _ in range(ATTEMPTS):
        stall, cut = freeze_briefly(cluster, nodes, part)
        print(f"a stall of {stall:.2f} s cut {cut} of {NODES} watches")
        assert stall > FREEZE_SECONDS - 0.5, "the freeze stalled no request"
        # A busy machine can stretch the stall, and then a cut is allowed.
        if stall <= OUTLASTED or not cut:
            assert not cut
            return
    pytest.fail(f"every stall lasted over {OUTLASTED} s")
