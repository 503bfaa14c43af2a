"""Proxies that allow only a name, and proxies with several addresses, one of which fails."""

import select
import socket

import pytest

from harness.clients import Stream, streams_to, wait_served_by, whoami
from harness.cluster import SLICES
from harness.network import split
from harness.server import Server
from harness.tools import PROXY, squid
from harness.wait import holds, wait_equal, wait_for

NAME = "api.example.test"
PROXY_URL = "http://proxy.test:3128"


class Proxy(Server):
    """One address of a CONNECT proxy. While frozen it accepts, and relays nothing."""

    def __init__(self, host):
        super().__init__(host, 3128)
        self.status = 200

    def serve(self, near):
        words = near.recv(4096).decode().split()
        self.hesitate()
        if not words or self.status != 200:
            near.sendall(b"HTTP/1.1 %d No\r\n\r\n" % self.status)
            return
        with socket.create_connection(split(words[1])) as far:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                self.hesitate()
                (far if source is near else near).sendall(data)


@pytest.fixture
def proxies(serve, dns):
    made = [serve(Proxy(f"198.51.100.{number}")) for number in (2, 3, 4)]
    dns.publish("proxy.test", *(proxy.host for proxy in made))
    return made


def spoil(network, proxy, fault):
    if fault == "cut-off":
        network.black_hole(proxy.host)
    elif fault == "503":
        proxy.status = 503
    else:
        getattr(proxy, fault)()


def blamed(apilb):
    return apilb.log_lines(r":6443 is (dead|unready)")


@pytest.mark.parametrize("discovery", ["off", "auto"])
def test_proxy_that_allows_only_the_name_works_though_the_node_resolves_it(
        cluster, apilb, dns, tmp_path, discovery):
    a, = cluster.up(1)
    dns.publish(NAME, a.host)
    with squid(tmp_path, f"{a.host} {NAME}\n", allowed=NAME):
        apilb.start(server=NAME, proxy=f"http://{PROXY}", discovery=discovery)
        apilb.wait_state("ready", f"{NAME}:6443")
        wait_for(lambda: "403" in apilb.server(a).get("reason", ""))
        assert {whoami() for _ in range(5)} == {a.address}
        if discovery == "auto":
            apilb.wait_listed("cluster", a)
        result = apilb.run("doctor", *apilb.own_files())
        assert result.returncode == 0, result.stdout


def test_proxy_that_allows_addresses_gives_each_its_own_health(cluster, apilb, dns, tmp_path):
    a, b = cluster.up(2)
    dns.publish(NAME, a.host, b.host)
    with squid(tmp_path, f"{a.host} {NAME}\n"):
        apilb.start(server=NAME, proxy=f"http://{PROXY}", discovery="off")
        apilb.wait_listed("seed", a, b)
        wait_served_by(a, b)


def test_name_that_only_the_proxy_can_resolve_does_not_wait_for_dns(cluster, apilb, dns, tmp_path):
    a = cluster.add()
    dns.hang()
    with squid(tmp_path, f"{a.host} {NAME}\n"):
        apilb.start(server=NAME, proxy=f"http://{PROXY}", connect_timeout="2s")
        assert whoami() == a.address


@pytest.mark.parametrize("fault", ["cut-off", "freeze", "kill", "503"])
def test_start_finds_the_one_proxy_address_that_works(network, cluster, apilb, proxies, fault):
    a, b = cluster.up(2)
    for proxy in proxies[:2]:
        spoil(network, proxy, fault)
    apilb.start(server=a, proxy=PROXY_URL, connect_timeout="5s", dead_after="3s")
    assert whoami() in (a.address, b.address)
    apilb.wait_state("ready", a, b)
    assert fault == "503" or not blamed(apilb)


@pytest.mark.parametrize("fault", ["cut-off", "freeze", "kill"])
def test_everything_moves_when_the_proxy_address_in_use_fails(
        network, cluster, apilb, proxies, fault):
    cluster.allowed.add(SLICES)
    a, b = cluster.up(2)
    apilb.start(server=a, proxy=PROXY_URL, connect_timeout="5s", dead_after="3s")
    apilb.wait_mode("watch")
    apilb.wait_state("ready", a, b)
    streams = streams_to(a, b)
    spoil(network, proxies[0], fault)
    Stream().check()
    apilb.wait_state("ready", a, b, *cluster.up(1))
    wait_for(lambda: not any(stream.is_open for stream in streams), "the old tunnels to be closed")
    assert not blamed(apilb)


def test_dead_server_moves_nothing_to_another_proxy_address(network, cluster, apilb, proxies):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], proxy=PROXY_URL)
    stream, = streams_to(b)
    network.black_hole(a.host)
    apilb.wait_state("dead", a)
    holds(lambda: stream.is_open, 2)
    assert not apilb.log_lines("proxy: moving")


def test_servers_show_the_cause_when_every_proxy_address_refuses(cluster, apilb, proxies):
    a, = cluster.up(1)
    for proxy in proxies:
        proxy.kill()
    apilb.start(server=a, proxy=PROXY_URL)
    wait_equal(lambda: apilb.server(a)["reason"], "proxy: connection refused")
    proxies[1].start()
    apilb.wait_state("ready", a)
