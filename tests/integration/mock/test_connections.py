"""Who is connected, who lost their connections, and the address for scraping."""

import http.client
import json
import os
from pathlib import Path

import pytest

from harness.clients import Stream, streams_to
from harness.wait import wait_equal, wait_for


def client_of(stream):
    host, port = stream.socket.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def connections(apilb):
    result = apilb.run("connections", "--json")
    assert result.returncode == 0, result.stderr
    return {each["client"]: each for each in json.loads(result.stdout)["connections"]}


@pytest.mark.parametrize("listen", ["127.0.0.1:6443", "[::1]:6443"])
def test_each_connection_has_its_process_server_and_bytes(cluster, apilb, listen):
    apilb.start(server=cluster.up(2), listen=listen)
    assert apilb.run("connections").stdout == "There are no connections.\n"
    quiet, busy = Stream(listen, tls=False), Stream(listen, tls=False)
    before = connections(apilb)[client_of(busy)]
    busy.check(5000)

    listed = connections(apilb)
    assert set(listed) == {client_of(quiet), client_of(busy)}
    name = Path("/proc/self/comm").read_text().strip()
    for stream in quiet, busy:
        row = listed[client_of(stream)]
        assert (row["pool"], row["server"], row["listener"]) == ("apiserver", stream.server, listen)
        assert (row["pid"], row["process"]) == (os.getpid(), name)
    row = listed[client_of(busy)]
    assert row["sent_bytes"] - before["sent_bytes"] == 5000
    assert row["received_bytes"] - before["received_bytes"] == 5000
    assert row["received_bytes"] != row["sent_bytes"]
    assert row["idle_seconds"] < listed[client_of(quiet)]["idle_seconds"]
    assert row["idle_seconds"] < row["age_seconds"]

    heading, *rows = (line.split() for line in apilb.run("connections").stdout.splitlines())
    assert heading == "POOL CLIENT PID PROCESS SERVER AGE IDLE SENT RECEIVED".split()
    assert {each[1]: each[2] for each in rows} == dict.fromkeys(listed, str(os.getpid()))

    busy.close()
    wait_equal(lambda: set(connections(apilb)), {client_of(quiet)})


def test_connections_fails_without_a_daemon(apilb):
    result = apilb.run("connections")
    assert result.returncode == 1 and "does not answer on 127.0.0.1:6449" in result.stderr


def test_status_and_log_say_when_why_and_whose_connections_were_closed(cluster, apilb):
    bad, good = servers = cluster.up(2)
    apilb.start(server=servers, prefer=str(bad))
    apilb.wait_state("ready", *servers)
    streams = [streams_to(bad)[0] for _ in range(10)]
    wait_equal(lambda: apilb.server(bad)["connections"], 10)
    assert apilb.server(bad)["last_eviction"] is None
    bad.failing, bad.storage = {"etcd"}, 500

    eviction = wait_for(lambda: apilb.server(bad)["last_eviction"], "the eviction")
    oldest = [client_of(stream) for stream in streams[:8]]
    assert (eviction["reason"], eviction["connections"]) == ("failing", 10)
    assert eviction["clients"] == oldest
    assert "etcd" in eviction["cause"]
    logged = apilb.wait_log("closing 10 connections")
    assert logged.endswith(f"clients: {', '.join(oldest)} and 2 more")

    bad.heal()
    apilb.wait_state("ready", bad)
    assert apilb.server(bad)["last_eviction"]["age_seconds"] > eviction["age_seconds"]
    assert apilb.server(good)["last_eviction"] is None
    line, = (line for line in apilb.run("status").stdout.splitlines()
             if f"{bad} lost 10 connections" in line)
    assert "etcd" in line and oldest[0] in line


def scrape(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def test_metrics_listen_serves_metrics_alone_and_follows_a_reload(cluster, apilb):
    apilb.start(server=cluster.up(1), metrics_listen="127.0.0.1:9449")
    status, body = scrape(9449, "/metrics")
    assert status == 200 and "apilb_servers_usable" in body
    for path in "/", "/status", "/connections", "/readyz", "/livez", "/metrics/":
        assert scrape(9449, path) == (404, "Not Found\n")
    assert apilb.reload(metrics_listen="127.0.0.1:9450")
    assert scrape(9450, "/metrics")[0] == 200
    with pytest.raises(ConnectionRefusedError):
        scrape(9449, "/metrics")


@pytest.mark.parametrize("address, cause", [
    ("127.0.0.1", "has no port"), ("0.0.0.0:6449", "clashes"), ("127.0.0.1:6443", "clashes")])
def test_bad_metrics_listen_is_refused(apilb, address, cause):
    result = apilb.check(f"--metrics-listen={address}")
    assert result.returncode == 2 and cause in result.stderr
