"""No change of CA destroys the saved list, and no client goes to a cluster that the node left."""

import contextlib
import json
import time

import pytest

from harness.clients import client_hello, connect, wait_served_by, was_reset, whoami
from harness.cluster import Cluster
from harness.pki import Authority, kubeconfig, replace_file
from harness.wait import holds, wait_equal, wait_for

DAY = 86400


def saved(apilb):
    return json.loads(apilb.saved_list.read_text()) if apilb.saved_list.exists() else {}


def assert_no_server_takes_a_client():
    with connect() as client:
        client.sendall(client_hello())
        assert was_reset(client)


@pytest.fixture
def survivors(cluster, apilb):
    """Two servers that a running apilb has saved. Its only seed is gone."""
    seed, *others = cluster.up(3)
    apilb.start(server=seed, connect_timeout="1s")
    wait_equal(lambda: len(saved(apilb).get("servers", [])), 3)
    seed.kill()
    return others


@pytest.fixture
def other(network):
    with contextlib.closing(Cluster()) as made:
        made.advertise(made.add("192.0.2.51"))
        yield made


@pytest.mark.parametrize("restart", ["never", "during", "after"])
@pytest.mark.parametrize("where", ["kubeconfig", "ca-file"])
def test_wrong_ca_costs_no_server(cluster, apilb, survivors, where, restart):
    before = saved(apilb)
    if where == "kubeconfig":
        replace_file(apilb.kubeconfig, kubeconfig(Authority(), cluster.node.inline()))
    else:
        assert apilb.reload(ca_file=replace_file(apilb.directory / "ca", Authority().certificate))
    if restart == "during":
        apilb.restart()
    apilb.wait_state("untrusted", *survivors)
    wait_served_by(*survivors)  # kubelet may well have the right CA still
    assert saved(apilb) == before

    replace_file(apilb.kubeconfig, cluster.kubeconfig())
    (apilb.restart if restart == "after" else apilb.reload)(ca_file=None)
    apilb.wait_state("ready", *survivors)


def test_wrong_kubeconfig_can_be_taken_back(cluster, apilb, survivors, other):
    replace_file(apilb.kubeconfig, other.kubeconfig())
    assert apilb.reload(server=other.servers)
    apilb.wait_listed("cluster", *other.servers)
    apilb.stop()
    replace_file(apilb.kubeconfig, cluster.kubeconfig())
    apilb.start(server=cluster.servers[0])
    apilb.wait_state("ready", *survivors)
    wait_served_by(*survivors)


@pytest.mark.parametrize("first, probe", [
    ("node", "readyz"), ("servers", "readyz"), ("servers", "tcp"), ("reboot", "readyz")])
def test_rotation_in_one_step_keeps_the_servers(cluster, apilb, survivors, first, probe):
    assert apilb.reload(probe=probe)
    cluster.ca = Authority()
    cluster.node = cluster.ca.issue("renewed")
    if first == "reboot":
        apilb.stop()
    if first == "node":
        replace_file(apilb.kubeconfig, cluster.kubeconfig())
        wait_equal(lambda: apilb.status()["credentials"]["client_expiry"], cluster.node.expiry)
        wait_for(lambda: not apilb.listed("cluster"))
    for server in survivors:
        server.present(cluster.ca.issue("kube-apiserver", ["kubernetes", "127.0.0.1"]), cluster.ca)
        server.reset_connections()
    replace_file(apilb.kubeconfig, cluster.kubeconfig())
    if first == "reboot":
        apilb.start()
    apilb.wait_state("ready", *survivors, *cluster.up(1))
    assert saved(apilb)["former"] == []


@pytest.mark.parametrize("probe", ["readyz", "tcp"])
@pytest.mark.parametrize("seeds", ["same", "new"])
def test_node_that_joined_another_cluster_is_never_sent_to_the_old_one(
        cluster, apilb, survivors, other, probe, seeds):
    apilb.stop()
    new = other.add(cluster.servers[0].host) if seeds == "same" else other.servers[0]
    other.advertise(new)
    new.kill()
    asked = [len(server.requests) for server in survivors]
    replace_file(apilb.kubeconfig, kubeconfig(other.ca, {"token": "new"}))
    apilb.start(server=new, probe=probe)
    assert_no_server_takes_a_client()

    new.start()
    apilb.wait_listed("cluster", new)
    new.kill()
    assert_no_server_takes_a_client()
    apilb.kubeconfig.unlink()
    apilb.restart()
    assert_no_server_takes_a_client()
    assert [len(server.requests) for server in survivors] == asked


def test_another_clusters_servers_expire_once_the_node_has_a_new_one(apilb, survivors, other):
    apilb.stop()
    other.allowed.clear()  # so no new list replaces the old
    replace_file(apilb.kubeconfig, other.kubeconfig())
    apilb.start(server=other.servers)
    assert abs(wait_for(lambda: saved(apilb).get("superseded")) - time.time()) < 60
    apilb.stop()

    long_ago = int(time.time()) - 8 * DAY
    apilb.saved_list.write_text(json.dumps({**saved(apilb), "superseded": long_ago}))
    other.servers[0].kill()
    apilb.start()
    holds(lambda: len(saved(apilb)["servers"]) == 3, 1, "nothing expires while no server works")
    other.servers[0].start()
    wait_equal(lambda: saved(apilb)["servers"], [])
    assert whoami() == other.servers[0].address


def test_list_that_0_1_0_saved_under_the_old_ca_survives_a_rotation(cluster, apilb):
    a, b = cluster.up(2)
    apilb.saved_list.write_text(json.dumps({
        "version": 1, "ca": ["ab" * 32], "seeds": ["192.0.2.99:6443"], "servers": [str(a)],
        "former": [{"address": str(b), "delisted": int(time.time())}]}))
    a.kill()
    apilb.start(server="192.0.2.99")
    assert whoami() == b.address
