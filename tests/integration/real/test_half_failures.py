"""A real kubelet and kube-controller-manager leave an apiserver that is up but fails them."""

import time

import pytest

from harness.wait import holds, wait_equal, wait_for
from lab.node import LEADER_LEASE

from .support import LEASE_SECONDS, Watch, addresses, closed_by, wait_renewals

RENEW_DEADLINE = 10  # kube-controller-manager's default


def start_on_first(cluster, node, apilb):
    apilb.start(server=addresses(cluster), prefer=cluster.apiservers[0].ip)
    apilb.wait_state("ready", *addresses(cluster))
    kubelet = node.start_kubelet(LEASE_SECONDS)
    wait_renewals(cluster, node, 1)
    return kubelet


@pytest.mark.parametrize("fault, shown", [
    ("lose_etcd", {"state": "unready", "fault": "readyz"}),
    ("freeze", {"state": "dead"}),
], ids=["lost_etcd", "frozen"])
def test_failed_apiserver_is_left_and_the_leader_keeps_its_lease(
        cluster, node, apilb, fault, shown):
    victim, witness, _ = cluster.apiservers
    start_on_first(cluster, node, apilb)
    # An earlier test's leader may have left one.
    if witness.client.answers(LEADER_LEASE):
        witness.client.request("DELETE", LEADER_LEASE)
    leader = node.start_controller_manager()
    wait_for(lambda: witness.client.answers(LEADER_LEASE), "a leader", timeout=90)
    before = witness.client.get(LEADER_LEASE)["spec"]
    assert apilb.server(victim.address)["connections"] >= 2 and apilb.pool()["connected"] == 1

    getattr(victim, fault)()
    began, renewed = time.monotonic(), node.renewed(witness.client)
    wait_for(lambda: node.renewed(witness.client) != renewed and closed_by(apilb), "a renewal")
    print(f"kubelet renewed its Lease {time.monotonic() - began:.1f} s after the fault")
    holds(lambda: leader.running, began + RENEW_DEADLINE + 4 - time.monotonic(), "the leader")

    now = witness.client.get(LEADER_LEASE)["spec"]
    wait_for(lambda: witness.client.get(LEADER_LEASE)["spec"] != now, "the leader to renew")
    assert {**now, "renewTime": None} == {**before, "renewTime": None}
    entry = apilb.server(victim.address)
    assert {key: entry[key] for key in shown} == shown and entry["connections"] == 0

    victim.heal()
    victim.wait_ready()
    apilb.wait_state("ready", victim.address)


def test_apiserver_without_the_node_authorizer_is_left(cluster, node, apilb):
    forbidding = cluster.spares[0]
    forbidding.start(authorizers="RBAC")
    forbidding.wait_ready()
    # At first it is the only server that apilb knows, or kubelet would never be sent to it.
    apilb.start(server=forbidding.address, prefer=forbidding.ip)
    kubelet = node.start_kubelet(LEASE_SECONDS)
    wait_for(lambda: "is forbidden" in kubelet.output(), "kubelet to be refused", timeout=90)
    assert closed_by(apilb) == 0

    assert apilb.reload(server=[forbidding.address, *addresses(cluster)])
    wait_for(lambda: closed_by(apilb), "kubelet's connection to be closed")
    wait_renewals(cluster, node, 1)
    entry = apilb.server(forbidding.address)
    assert (entry["state"], entry["fault"], entry["connections"]) == ("unready", "requests", 0)
    assert "403" in entry["reason"]
    assert forbidding.client.answers("/readyz")


def test_expired_serving_certificate_is_left_and_closes_nothing(cluster, node, apilb):
    victim = cluster.apiservers[0]
    kubelet = start_on_first(cluster, node, apilb)
    watch = Watch(cluster, node)

    victim.expire_certificate()
    wait_for(lambda: not victim.client.answers("/readyz"), "the new certificate", timeout=90)
    assert [node.client.answers("/version") for _ in range(12)].count(False) <= 1
    wait_equal(lambda: apilb.server(victim.address)["fault"], "certificate")
    assert "expired" in apilb.server(victim.address)["reason"]

    kubelet.kill()
    kubelet = node.start_kubelet(LEASE_SECONDS)
    wait_renewals(cluster, node)
    assert "certificate has expired" not in kubelet.output()
    watch.check()
    assert closed_by(apilb) == 0
