"""apilb drain and undrain, and the file that they edit."""

import os
import subprocess

import pytest

from harness.clients import Stream, streams_to, wait_served_by
from harness.wait import holds, wait_equal, wait_for


@pytest.fixture
def drain_file(apilb):
    path = apilb.directory / "etc" / "drained"
    apilb.configure(drain_file=str(path))
    return path


def run(apilb, command, *arguments):
    result = apilb.run(command, *arguments, *apilb.own_files())
    assert result.returncode == 0, result.stderr
    return result.stdout


def wait_drained(apilb, *servers):
    wait_equal(lambda: {label for label, server in apilb.servers().items() if server["drained"]},
               set(map(str, servers)))


def test_drained_server_loses_its_clients_and_gets_them_back(cluster, apilb, drain_file):
    a, b, c = servers = cluster.up(3)
    apilb.start(server=servers, drain_timeout="1s")
    leaving, staying = streams_to(a, b)
    client = "%s:%d" % leaving.socket.getsockname()

    assert f"{a} is drained" in run(apilb, "drain", a)
    wait_drained(apilb, a)
    wait_served_by(b, c)
    wait_for(lambda: not leaving.is_open, "the drained server's connection to close")
    staying.check()
    assert apilb.server(a)["state"] == "ready"
    assert apilb.metric("apilb_server_drained", server=a) == 1
    assert client in apilb.wait_log(f"closing 1 connection to {a}: it has been drained")
    assert "drained for maintenance" in apilb.run("status").stdout
    assert run(apilb, "drain") == f"{a}\n"

    assert f"{a} is no longer drained" in run(apilb, "undrain", a)
    wait_drained(apilb)
    wait_served_by(a, b, c)
    assert run(apilb, "drain") == ""


def test_drained_server_serves_while_no_other_is_usable(cluster, apilb, drain_file):
    a, b = servers = cluster.up(2)
    run(apilb, "drain", a)
    apilb.start(server=servers, drain_timeout="100ms")
    apilb.wait_state("ready", a, b)
    wait_served_by(b)
    b.failing = {"etcd"}
    apilb.wait_state("unready", b)
    stream = Stream()
    assert stream.server == str(a)
    holds(lambda: stream.is_open, 2, "the connection stays")
    b.heal()
    wait_for(lambda: not stream.is_open, "the drain to go on")


def test_name_is_resolved_and_no_port_means_any(cluster, apilb, drain_file):
    a, b = servers = cluster.up(2)
    apilb.start(server=[*servers, "127.0.0.1:7443"])
    run(apilb, "drain", "localhost")
    wait_drained(apilb, "127.0.0.1:7443")
    run(apilb, "drain", str(b).split(":")[0])
    wait_drained(apilb, "127.0.0.1:7443", b)
    assert "knows no such server" in run(apilb, "drain", str(a).split(":")[0] + ":1")
    wait_served_by(a)


def test_broken_file_keeps_its_last_list_and_a_removed_one_drains_none(cluster, apilb, drain_file):
    a, b = servers = cluster.up(2)
    run(apilb, "drain", a)
    apilb.start(server=servers)
    wait_drained(apilb, a)
    broken = f"{a}\n{b} for its disk\n"
    with drain_file.open("a") as file:
        file.write(f"{b} for its disk\n")
    assert f"{drain_file}:2:" in wait_for(lambda: apilb.status()["drain_error"], "the error")
    assert f"{drain_file}:2:" in apilb.run("status").stdout
    wait_drained(apilb, a)
    checked, edited = apilb.check(), apilb.run("undrain", a, *apilb.own_files())
    assert (checked.returncode, edited.returncode) == (2, 1)
    assert f"{drain_file}:2:" in checked.stderr and f"{drain_file}:2:" in edited.stderr
    assert drain_file.read_text() == broken

    drain_file.unlink()
    wait_drained(apilb)
    assert apilb.status()["drain_error"] is None


@pytest.mark.parametrize("encoding, newline", [
    ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_edits_keep_comments_entries_the_mode_and_a_link(apilb, drain_file, encoding, newline):
    real = apilb.directory / "real"
    lines = ["# Ticket 7", "192.0.2.1  # disk", "192.0.2.2, [2001:db8::1]:443, 192.0.2.3:6443",
             "cp.test"]
    real.write_bytes(newline.join(lines).encode(encoding))
    real.chmod(0o664)
    os.chown(real, 12, 34)
    drain_file.parent.mkdir()
    drain_file.symlink_to(real)

    assert "already" in run(apilb, "drain", "192.0.2.1:6443")
    run(apilb, "drain", "https://CP2.test:6443/")
    run(apilb, "undrain", "192.0.2.3")
    assert run(apilb, "undrain", "cp.test.:8132") == "cp.test is no longer drained.\n"
    assert "is not drained" in run(apilb, "undrain", "[2001:db8::1]:6443")
    assert real.read_text().splitlines() == [
        "# Ticket 7", "192.0.2.1  # disk", "192.0.2.2", "[2001:db8::1]:443", "cp2.test:6443"]
    assert drain_file.is_symlink() and real.stat().st_mode & 0o777 == 0o664
    assert (real.stat().st_uid, real.stat().st_gid) == (12, 34)


def test_commands_side_by_side_lose_no_entry(apilb, drain_file):
    drain_file.parent.mkdir()
    servers = {f"192.0.2.{i}" for i in range(1, 9)}
    commands = [subprocess.Popen(apilb.command("drain", *apilb.own_files(), server), env=apilb.env)
                for server in servers]
    assert [command.wait() for command in commands] == [0] * len(servers)
    assert set(run(apilb, "drain").split()) == servers


@pytest.mark.parametrize("arguments, cause", [
    (["undrain"], "needs a server"),
    (["drain", "0.0.0.0"], "can't be a server"),
    (["drain", "a,b"], '"a,b"'),
    (["drain", "192.0.2.1", "192.0.2.2"], "192.0.2.2"),
])
def test_bad_usage_is_named_and_writes_nothing(apilb, drain_file, arguments, cause):
    result = apilb.run(*arguments, *apilb.own_files())
    assert result.returncode == 2 and cause in result.stderr
    assert not drain_file.exists()
