"""apilb never dials itself, however an address comes to lead back to it."""

import itertools
import select
import socket
import subprocess
import threading

import pytest

from harness.clients import Stream, client_hello, connect, is_open, was_reset, whoami
from harness.network import split
from harness.server import Server
from harness.tools import PROXY, tinyproxy
from harness.wait import PATIENCE, holds, wait_for

ROAMING = "203.0.113.7"  # has no route until a test gives it one


class LoopingProxy(Server):
    """A CONNECT proxy that leads every name to apilb. Tunnels are numbered from 0. `admit` is
    called before one is opened and may refuse it, and `before_bytes` before each write to apilb."""

    def __init__(self, admit, before_bytes):
        super().__init__(*split(PROXY))
        self.admit, self.before_bytes = admit, before_bytes
        self.ended = set()
        self._numbers = itertools.count()

    def serve(self, near):
        near.recv(4096)
        number = next(self._numbers)
        try:
            if not self.admit(number):
                near.sendall(b"HTTP/1.1 503 No\r\n\r\n")
                return
            with socket.create_connection(("127.0.0.1", 6443)) as far:
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                    if source is near:
                        self.before_bytes(data)
                    (far if source is near else near).sendall(data)
        finally:
            self.ended.add(number)


def wait_loop_known(apilb, looping):
    wait_for(lambda: "apilb itself" in (apilb.server(looping).get("reason") or ""), "the reason")


def assert_does_not_loop(apilb, looping):
    """With no other server, one client must not multiply."""
    wait_loop_known(apilb, looping)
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


def test_dials_that_began_before_the_loop_was_known_are_given_up(apilb, dns, serve):
    """Until the probe's ClientHello arrives, its tunnel is a silent client, whose dial is another.
    The proxy lets that chain reach a fixed depth."""
    depth = 6
    deep, known = threading.Event(), threading.Event()

    def admit(number):
        if number >= depth:
            deep.set()
            known.wait(PATIENCE)
        return True

    proxy = serve(LoopingProxy(admit, lambda _: deep.wait(PATIENCE)))
    apilb.start(server="api.test", proxy=f"http://{PROXY}", discovery="off")
    wait_loop_known(apilb, "api.test:6443")
    known.set()
    assert deep.is_set()
    wait_for(lambda: proxy.ended >= set(range(depth)), "the chain to end")
    assert apilb.metric("apilb_server_connections_total") == 0


def test_probe_that_fails_on_its_way_does_not_end_a_known_loop(apilb, dns, serve):
    released = threading.Event()
    proxy = serve(LoopingProxy(lambda _: True, lambda _: None))
    apilb.start(server="api.test", proxy=f"http://{PROXY}", discovery="off", connect_timeout="1s")
    wait_loop_known(apilb, "api.test:6443")
    proxy.admit = lambda _: False
    wait_for(lambda: "503" in apilb.server("api.test:6443")["reason"], "a refused probe")
    before = apilb.metric("apilb_server_connections_total")
    # No later probe may find the loop again, and the limit bounds a loop that does run.
    proxy.before_bytes = lambda data: data == b"plain" or released.wait(PATIENCE)
    limit = len(proxy.peers) + 20
    proxy.admit = lambda number: number < limit
    with connect() as client:
        client.sendall(b"plain")
        wait_for(lambda: not is_open(client), "the client to be turned away")
    assert apilb.metric("apilb_server_connections_total") == before
    released.set()


def test_client_that_nat_sends_to_apilb_from_a_servers_address_is_served(cluster, apilb):
    a, = cluster.up(1)
    apilb.start(server=a)
    subprocess.run(["nft", "table ip t { chain c { type nat hook output priority -100; "
                    f"ip saddr 192.0.2.77 ip daddr {a.host} dnat to 127.0.0.1; }}; }}"], check=True)
    with socket.create_connection((a.host, a.port), 30, ("192.0.2.77", 0)) as client:
        client.sendall(b"GET /echo HTTP/1.1\r\n\r\n")
        assert b" 101 " in client.recv(100)
    assert apilb.metric("apilb_server_connections_total") == 1
