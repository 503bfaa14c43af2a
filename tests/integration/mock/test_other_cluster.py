"""Servers that belong to another cluster, a watch that tells nothing, and a local apiserver."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import whoami
from harness.cluster import SLICES
from harness.kubelet import Kubelet, failed_dials
from harness.pki import Authority, kubeconfig, replace_file
from harness.wait import holds, wait_for

from .support import start


def landings():
    return {whoami() for _ in range(9)}


def move(server, cluster):
    server.kill()
    server.cluster = cluster
    server.start()


@pytest.fixture
def rebuilt(cluster, apilb):
    """The node's one seed, which is now an empty cluster's."""
    seed, *ours = cluster.up(3)
    apilb.start(server=seed)
    apilb.wait_listed("cluster", seed, *ours)
    seed.kill()
    cluster.advertise(*ours)
    apilb.wait_listed("cluster", *ours)
    empty = cluster.twin()
    empty.advertise(seed)
    move(seed, empty)
    apilb.wait_state("untrusted", seed)
    return seed


@pytest.mark.parametrize("saved_by_0_2_0", [False, True])
def test_seed_that_is_rebuilt_gets_no_client_after_a_reboot(
        cluster, apilb, rebuilt, saved_by_0_2_0):
    ours = cluster.servers[1:]
    for _ in range(3):
        apilb.stop()
        if saved_by_0_2_0:
            saved = json.loads(apilb.saved_list.read_text())
            del saved["cluster"]
            apilb.saved_list.write_text(json.dumps(saved))
        apilb.start()
        apilb.wait_state("untrusted", rebuilt)
        apilb.wait_listed("cluster", *ours)
        assert failed_dials(cluster) == 0
    assert apilb.server(rebuilt)["other_cluster"] and apilb.server(rebuilt)["fault"] == "cluster"
    assert apilb.metric("apilb_server_other_cluster") == 1
    for command in (["status"], ["doctor", *apilb.own_files()]):
        assert any(rebuilt.address in line and "another cluster" in line
                   for line in apilb.run(*command).stdout.splitlines())


def test_client_is_held_for_our_servers_beside_a_rebuilt_one(cluster, apilb, rebuilt):
    for server in cluster.servers[1:]:
        server.kill()
    with ThreadPoolExecutor() as pool:
        renewal = pool.submit(Kubelet(cluster).renew)
        holds(lambda: not renewal.done(), 2)
        cluster.servers[1].start()
        assert renewal.result()


@pytest.mark.parametrize("daemon_sees_the_reset", [True, False])
def test_node_that_is_reset_and_joined_to_the_rebuilt_cluster_goes_there(
        cluster, apilb, rebuilt, daemon_sees_the_reset):
    if daemon_sees_the_reset:
        apilb.kubeconfig.unlink()
        wait_for(lambda: apilb.status()["credentials"]["client_expiry"] is None)
    else:
        apilb.stop()
        cluster.knows_the_node = False
    rebuilt.cluster.knows_the_node = True
    replace_file(apilb.kubeconfig,
                 kubeconfig(cluster.ca, cluster.ca.issue("system:node:node1").inline()))
    if not daemon_sees_the_reset:
        apilb.start()
    apilb.wait_listed("cluster", rebuilt)
    wait_for(lambda: landings() == {rebuilt.address})


@pytest.mark.parametrize("port", [6443, 30443], ids=["as-listed", "discovery-port"])
def test_restored_copy_does_not_lead_to_the_original(cluster, apilb, port):
    seed, *original = servers = [cluster.add(port=port) for _ in range(3)]
    listed = [f"{server.host}:6443" for server in servers]
    cluster.advertise(*listed[1:])
    copy = cluster.twin()
    copy.uid, copy.knows_the_node = cluster.uid, True
    copy.advertise(*listed)
    move(seed, copy)
    for _ in range(2):
        apilb.restart(server=seed, discovery_port=None if port == 6443 else port)
        apilb.wait_state("untrusted", *original)
        assert landings() == {seed.address}
        wait_for(lambda: json.loads(apilb.saved_list.read_text())["servers"] == listed[:1])

    # After a power cut, the original is up before the copy.
    apilb.stop()
    seed.kill()
    apilb.start()
    apilb.wait_state("untrusted", *original)
    with ThreadPoolExecutor() as pool:
        landing = pool.submit(whoami)
        holds(lambda: not landing.done(), 2)
        seed.start()
        assert landing.result() == seed.address


@pytest.mark.parametrize("delisted", [True, False], ids=["delisted", "before-the-next-poll"])
def test_client_is_held_rather_than_handed_to_another_ca(cluster, apilb, delisted):
    old, ours = cluster.up(2)
    apilb.start(server=[old, ours], connect_timeout="60s")
    apilb.wait_listed("cluster", old, ours)
    if delisted:
        cluster.advertise(ours)
        apilb.wait_listed("cluster", ours)
    else:
        cluster.allowed = set()
        wait_for(lambda: apilb.pool()["discovery"]["error"], "discovery to fail")
    old.kill()
    old.reissue(issuer=Authority())
    old.start()
    apilb.wait_state("untrusted", old)
    ours.kill()
    with ThreadPoolExecutor() as pool:
        renewal = pool.submit(Kubelet(cluster).renew)
        holds(lambda: not renewal.done(), 3)
        ours.start()
        assert renewal.result()


def test_watch_that_tells_nothing_does_not_hide_a_new_server(cluster, apilb):
    cluster.allowed.add(SLICES)
    first = cluster.up(2)
    start(apilb, first)
    apilb.wait_mode("watch")
    cluster.slices = dict(cluster.slices)
    added = cluster.add()
    cluster.slices["kubernetes"] = {**cluster.slices["kubernetes"], "endpoints": [
        {"addresses": [server.host]} for server in cluster.servers]}
    wait_for(lambda: added.address in apilb.listed("cluster"), "the new server", 90)


def test_port_of_a_local_apiserver_that_restarts_is_never_taken(network, cluster, apilb):
    def can_bind():
        with socket.create_server(("0.0.0.0", 6443)):
            return True

    network.add_address("192.0.2.50")
    remote = cluster.add("192.0.2.11", 7443)
    local = cluster.add("0.0.0.0", names=["192.0.2.50", "127.0.0.1", "kubernetes"])
    apilb.env["NOTIFY_SOCKET"] = "@absent"
    apilb.start(server=[remote, "192.0.2.50"], discovery="off")
    apilb.wait_state("ready", "192.0.2.50:6443")
    wait_for((apilb.state_dir / "local-apiserver").exists)
    local.kill()
    holds(can_bind, 2)
    apilb.restart()
    holds(can_bind, 2)
    assert "kept for this node's apiserver" in apilb.pool()["listen_error"]

    cluster.add("192.0.2.50")  # as with --bind-address
    wait_for(lambda: apilb.pool()["listening"])
