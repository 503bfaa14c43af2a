"""Out of descriptors or memory, with nowhere to log, or with a clock that jumps."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import Stream, client_hello, connect, is_open, receive, streams_to, whoami
from harness.cluster import ENDPOINTS, NODE, SLICES
from harness.pki import replace_file
from harness.plain import fill, receive_pattern
from harness.server import Server
from harness.tools import Dns
from harness.wait import PATIENCE, holds, wait_for
from trust.checks import assert_no_spin, assert_recovers, start_settled, wait_probes

YEAR = 365 * 86400


@contextlib.contextmanager
def limited(apilb, kind, soft, pid=0):
    pid = pid or apilb.pid
    before = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (soft, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, kind, before)


def no_descriptors(apilb):
    return limited(apilb, resource.RLIMIT_NOFILE, 3)


def blames(apilb):
    return apilb.log_lines(r"192\.0\.2\.\S+ is (dead|unready|untrusted)|closing")


def test_without_descriptors_streams_and_probes_go_on_and_clients_wait(cluster, apilb, pair):
    start_settled(apilb, *pair)
    streams = streams_to(*pair)
    with no_descriptors(apilb), ThreadPoolExecutor() as threads:
        waiting = threads.submit(whoami)
        apilb.wait_log("Too many open files")
        for server, stream in zip(pair, streams):
            wait_probes(server, 3)
            stream.check(200000)
        assert_no_spin(apilb)
        assert not waiting.done()
        resource.prlimit(apilb.pid, resource.RLIMIT_NOFILE,
                         resource.getrlimit(resource.RLIMIT_NOFILE))
        assert waiting.result()
    assert_recovers(apilb, cluster)
    assert not blames(apilb) and len(apilb.log_lines("oo many open files")) <= 2


def test_what_changed_without_descriptors_is_caught_up_with(cluster, apilb, pair, tmp_path):
    listing = replace_file(tmp_path / "servers", f"{pair[1]}\n")
    start_settled(apilb, *pair, server_file=listing)
    stream = Stream()
    with limited(apilb, resource.RLIMIT_NOFILE, 3, apilb.helper_pid), no_descriptors(apilb):
        added, = cluster.up(1)
        apilb.wait_log("can't dial, through no fault of a server")
        apilb.wait_log("without saving")
        cluster.node = cluster.ca.issue("system:node:renewed")
        replace_file(apilb.kubeconfig, cluster.kubeconfig())
        replace_file(listing, f"{added}\n")
        os.kill(apilb.pid, signal.SIGHUP)
        apilb.wait_log("configuration is refused")
        assert_no_spin(apilb)
        stream.check()
    apilb.wait_listed("file", added)
    wait_for(lambda: cluster.asked(ENDPOINTS)[-1].user == "system:node:renewed")
    assert_recovers(apilb, cluster)
    assert not blames(apilb)


def test_clients_cannot_take_the_descriptors_that_probes_and_dials_need(cluster, apilb, pair):
    apilb.prefix = ["prlimit", "--nofile=128:128"]
    start_settled(apilb, *pair)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect()) for _ in range(150)]
        for client in clients:
            client.sendall(client_hello())
        apilb.wait_log("stay in the backlog")
        apilb.wait_state("ready", *cluster.up(1))
        assert_no_spin(apilb)
        for client in clients:
            assert receive(client, 1) == b"\x16"
            client.close()
    assert not apilb.log_lines("oo many open files")


def test_clients_are_served_in_turn_when_the_limit_is_lowered(apilb, pair):
    """Clients that were accepted with the last descriptors would leave none to dial with."""
    start_settled(apilb, *pair, connect_timeout="1h")
    with limited(apilb, resource.RLIMIT_NOFILE, 64), contextlib.ExitStack() as stack:
        with apilb.paused():
            clients = [stack.enter_context(connect()) for _ in range(150)]
            for client in clients:
                client.sendall(client_hello())
        for client in clients:
            assert receive(client, 1) == b"\x16"
            client.close()


@pytest.mark.parametrize("allowed", [ENDPOINTS, SLICES], ids=["poll", "watch"])
def test_without_memory_streams_live_and_no_server_is_blamed(faults, cluster, apilb, pair, allowed):
    cluster.allowed = {allowed}
    start_settled(apilb, *pair)
    streams = streams_to(*pair)
    with faults.no_memory():
        cluster.up(1)
        apilb.wait_log("through no fault of a server")
        with pytest.raises(OSError):
            whoami()
        os.kill(apilb.pid, signal.SIGHUP)
        assert_no_spin(apilb)
        holds(lambda: not any(stream.check(50000) for stream in streams), 2)
    apilb.wait_log("configuration is reloaded")
    assert_recovers(apilb, cluster)
    assert not blames(apilb) and len(apilb.log.splitlines()) < 40


def test_stalled_flow_loses_no_byte_without_memory(faults, apilb, serve):
    server = serve(Server("192.0.2.11"))
    apilb.start(server=server, probe="tcp", discovery="off")
    with connect() as client:
        client.sendall(b"x")
        assert receive(client, 1) == b"x"
        with faults.no_memory(), no_descriptors(apilb):  # so no pipe either
            sent = fill(client, 1 << 30)
            client.shutdown(socket.SHUT_WR)
            assert_no_spin(apilb)
            assert receive_pattern(client) == sent


@pytest.mark.parametrize("one_in", [2, 10, 100, 2000])
def test_allocations_that_fail_at_random_do_no_lasting_harm(faults, cluster, apilb, pair, tmp_path,
                                                            one_in):
    with Dns(tmp_path / "dns") as dns:
        apilb.prefix = dns.prefix + faults.prefix
        dns.publish("api.example.test", pair[0].host)
        listing = replace_file(tmp_path / "servers", "api.example.test\n")
        start_settled(apilb, *pair, server_file=listing, connect_timeout="1s", drain_timeout="1h")
        streams = streams_to(*pair)
        with faults.no_memory(one_in):
            for index in range(12):
                cluster.node = cluster.ca.issue(NODE)
                cluster.allowed ^= {SLICES}
                cluster.advertise(*pair, f"203.0.113.{index + 1}:6443")
                replace_file(apilb.kubeconfig, cluster.kubeconfig())
                replace_file(listing, f"api.example.test\nother{index}.example.test\n")
                os.kill(apilb.pid, signal.SIGHUP)
                for attempt in (whoami, apilb.status, apilb.metrics):
                    with contextlib.suppress(OSError):
                        attempt()
                for stream in streams:
                    stream.check()
            cluster.node = cluster.ca.issue("system:node:renewed")
            replace_file(apilb.kubeconfig, cluster.kubeconfig())
            holds(lambda: apilb.process.poll() is None, 1)
        assert faults.failed_allocations and not blames(apilb)
        faults.skip(60)  # files that could not be parsed wait for the next routine reading
        assert_recovers(apilb, cluster)
        wait_for(lambda: pair[0].asked("/readyz")[-1].user == "system:node:renewed",
                 "a probe with the renewed certificate")
        apilb.wait_listed("file", pair[0])
        assert not apilb.log_lines("dropping the learned")


def test_address_space_limit_turns_clients_away_and_ends_none(plain, cluster, apilb, pair):
    start_settled(apilb, *pair, connect_timeout="1h")
    stream, clients = Stream(), []
    half_a_hello = b"\x16\x03\x01\x40\x00\x01\x00\x7f\x00" + bytes(16000)
    with limited(apilb, resource.RLIMIT_AS, 0), contextlib.ExitStack() as stack:
        with apilb.paused():
            for _ in range(200):
                clients.append(stack.enter_context(connect()))
                clients[-1].sendall(half_a_hello)
        wait_for(lambda: not all(map(is_open, clients)), "memory to run out")
        stream.check()
    assert_recovers(apilb, cluster)


def log_to(apilb, path):
    apilb.prefix = ["sh", "-c", 'exec "$@" 2>"$0"', str(path)]


@pytest.fixture
def log_pipe(apilb, tmp_path):
    """The reading end of apilb's stderr, which holds one page."""
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        log_to(apilb, tmp_path / "pipe")
        yield pipe


def dropped(apilb):
    return apilb.metric("apilb_log_dropped_lines_total")


def test_full_log_pipe_blocks_nothing_and_the_loss_is_told(cluster, apilb, pair, log_pipe):
    start_settled(apilb, *pair)
    wait_for(lambda: apilb.reload() and dropped(apilb))
    assert_recovers(apilb, cluster)
    assert_no_spin(apilb)
    assert log_pipe.read().endswith(b"\n")
    wait_for(lambda: apilb.reload() and b"log lines were dropped\n" in (log_pipe.read() or b""))


def test_closed_log_pipe_ends_nothing(cluster, apilb, pair, log_pipe):
    start_settled(apilb, *pair)
    log_pipe.close()
    assert_recovers(apilb, cluster)
    assert dropped(apilb)
    assert_no_spin(apilb)


def test_log_file_that_cannot_grow_ends_nothing(plain, cluster, apilb, pair):
    start_settled(apilb, *pair)
    with limited(apilb, resource.RLIMIT_FSIZE, 0):
        apilb.wait_state("ready", *cluster.up(1))
        assert dropped(apilb)
    assert_recovers(apilb, cluster)


def test_closed_standard_streams_do_not_become_sockets(cluster, apilb, pair):
    apilb.prefix = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"]
    start_settled(apilb, *pair)
    assert {os.readlink(f"/proc/{apilb.pid}/fd/{fd}") for fd in range(3)} == {"/dev/null"}


def test_service_manager_that_stops_reading_holds_up_nothing(apilb, pair):
    with contextlib.ExitStack() as stack:
        manager, other = (stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                          for _ in range(2))
        manager.bind("\0notify")
        manager.settimeout(PATIENCE)
        apilb.env.update(NOTIFY_SOCKET="@notify", WATCHDOG_USEC="600000")
        apilb.spawn(server=pair[0])
        while manager.recv(4096) != b"READY=1":
            pass
        with contextlib.suppress(BlockingIOError):
            while True:
                other.sendto(b"another service", socket.MSG_DONTWAIT, "\0notify")
        wait_probes(pair[0], 12)
        assert whoami()
        while manager.recv(4096) != b"another service":
            pass
        while manager.recv(4096) != b"WATCHDOG=1":
            pass


@pytest.mark.parametrize("jump", [-50 * YEAR, -120 * YEAR, 50 * YEAR])
def test_wall_clock_that_jumps_closes_nothing(faults, cluster, apilb, pair, jump):
    start_settled(apilb, *pair, drain_timeout="100ms")
    streams = streams_to(*pair)
    faults.set_wall_clock(jump)
    apilb.wait_state("untrusted", *pair)  # their certificates are out of date, by that clock
    wait_probes(pair[0], 3)
    assert_no_spin(apilb)
    assert whoami() and 0 <= apilb.status()["uptime_seconds"] < 600
    faults.set_wall_clock(0)
    assert_recovers(apilb, cluster)
    for stream in streams:
        stream.check()


def test_node_that_boots_with_a_wrong_clock_serves_and_heals(faults, cluster, apilb, pair):
    start_settled(apilb, *pair)
    cluster.advertise(pair[0])
    wait_for(lambda: "delisted" in apilb.saved_list.read_text())
    faults.set_wall_clock(30 * YEAR)
    pair[0].kill()
    apilb.restart()
    apilb.wait_state("untrusted", pair[1])
    assert whoami() == pair[1].address
    faults.set_wall_clock(0)
    apilb.wait_state("ready", pair[1])


def test_machine_resumed_after_a_day_blames_nobody_and_makes_no_burst(faults, cluster, apilb, pair):
    start_settled(apilb, *pair)
    streams = streams_to(*pair)
    for server in pair:
        server.delay = 0.1  # so that a question is likely to be open
    for _ in range(3):
        faults.skip(86400)
        wait_probes(pair[0], 2)
    assert_no_spin(apilb)
    assert_recovers(apilb, cluster)
    for stream in streams:
        stream.check()
    assert not blames(apilb)
