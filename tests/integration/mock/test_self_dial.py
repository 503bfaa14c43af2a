"""apilb never dials itself, however an address comes to lead back to it."""

import socket
import subprocess

import pytest

from harness.clients import Stream, client_hello, connect, was_reset, whoami
from harness.tools import PROXY, tinyproxy
from harness.wait import holds, wait_for

ROAMING = "203.0.113.7"  # has no route until a test gives it one


def assert_does_not_loop(apilb, looping):
    """With no other server, one client must not multiply."""
    wait_for(lambda: "apilb itself" in (apilb.server(looping).get("reason") or ""), "the reason")
    for first in (client_hello(), b"plain"):
        with connect() as client:
            client.sendall(first)
            assert was_reset(client)
    holds(lambda: not apilb.server(looping)["usable"], 1)
    assert apilb.metric("apilb_server_connections_total", server=looping) <= 1
    assert len(apilb.log_lines("apilb itself")) <= 2


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "192.0.2.1", "[::1]"])
def test_dual_stack_socket_from_systemd_is_known_to_take_ipv4(cluster, apilb, dns, host):
    apilb.kubeconfig.write_text(cluster.kubeconfig(server=f"https://{host}:6443"))
    apilb.prefix += ["systemd-socket-activate", "--listen=6443"]
    apilb.spawn()
    wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", 6443)) == 0)
    wait_for(apilb.is_live)
    holds(lambda: not apilb.servers(), 1)


@pytest.mark.parametrize("probe", ["readyz", "tcp"])
def test_address_that_moves_onto_the_node_is_not_dialled(network, apilb, probe):
    apilb.start(server=ROAMING, listen="0.0.0.0:6443", probe=probe, connect_timeout="500ms")
    network.add_address(ROAMING)
    assert_does_not_loop(apilb, f"{ROAMING}:6443")


@pytest.mark.parametrize("probe", ["readyz", "tcp"])
def test_address_that_nat_sends_back_is_left_until_that_ends(network, cluster, apilb, probe):
    a, = cluster.up(1)
    apilb.start(server=a, probe=probe, connect_timeout="500ms", discovery="off")
    apilb.wait_state("ready", a)
    network.front(a.host, ["127.0.0.1"])
    a.reset_connections()
    assert_does_not_loop(apilb, a)
    subprocess.run(["nft", "flush", "ruleset"], check=True)
    apilb.wait_state("ready", a)
    assert whoami() == a.address


def test_client_finds_the_loop_before_any_probe_does(network, cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], prefer=a.host, probe_interval="1h", standby_interval="1h")
    apilb.wait_state("ready", a, b)
    network.front(a.host, ["127.0.0.1"])
    assert Stream().server == b.address
    assert apilb.pool()["waiting"] == 0
    assert apilb.metric("apilb_server_connections_total") == 1


def test_two_pools_that_come_to_name_each_other_do_not_loop(network, apilb):
    apilb.start(server=f"{ROAMING}:7000", listen="0.0.0.0:6443", probe="tcp",
                connect_timeout="500ms",
                pools=[{"name": "b", "listen": "0.0.0.0:7000", "server": ROAMING}])
    network.add_address(ROAMING)
    assert_does_not_loop(apilb, f"{ROAMING}:7000")


def test_name_that_a_proxy_leads_back_is_not_dialled(apilb, dns, tmp_path):
    with tinyproxy(tmp_path, "node", "secret", hosts="127.0.0.1 api.test\n"):
        apilb.start(server="api.test", proxy=f"http://node:secret@{PROXY}", connect_timeout="500ms")
        assert_does_not_loop(apilb, "api.test:6443")


def test_client_that_nat_sends_to_apilb_from_a_servers_address_is_served(cluster, apilb):
    a, = cluster.up(1)
    apilb.start(server=a)
    subprocess.run(["nft", "table ip t { chain c { type nat hook output priority -100; "
                    f"ip saddr 192.0.2.77 ip daddr {a.host} dnat to 127.0.0.1; }}; }}"], check=True)
    with socket.create_connection((a.host, a.port), 30, ("192.0.2.77", 0)) as client:
        client.sendall(b"GET /echo HTTP/1.1\r\n\r\n")
        assert b" 101 " in client.recv(100)
    assert apilb.metric("apilb_server_connections_total") == 1
