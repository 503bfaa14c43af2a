"""The saved list on a disk that is full, read-only or corrupt, and a save that is cut short."""

import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from harness.clients import Stream, whoami
from harness.wait import wait_for
from trust.checks import (assert_no_spin, assert_recovers, saved, start_settled, wait_probes,
                          wait_saved)


@pytest.fixture
def small_disk(apilb):
    """Puts the state directory on a tmpfs of a few pages, which only the daemon has mounted."""
    apilb.prefix = ["unshare", "--mount", "--propagation", "private", "sh", "-c",
                    'mount -t tmpfs -o size=16k small "$0" && exec "$@"', str(apilb.state_dir)]


def remount(apilb, options):
    subprocess.run(["nsenter", f"--mount=/proc/{apilb.pid}/ns/mnt", "mount", "-o",
                    f"remount,{options}", apilb.state_dir], check=True)


@contextlib.contextmanager
def full(apilb):
    filler = apilb.saved_list.with_name("filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(65536))
    yield "No space left"
    filler.unlink()


@contextlib.contextmanager
def read_only(apilb):
    remount(apilb, "ro")
    yield "Read-only file system"
    remount(apilb, "rw")


@pytest.mark.parametrize("trouble", [full, read_only])
def test_disk_trouble_keeps_the_old_list_and_heals(small_disk, cluster, apilb, pair, trouble):
    start_settled(apilb, *pair)
    apilb.saved_list = Path(f"/proc/{apilb.pid}/root{apilb.saved_list}")
    wait_saved(apilb, *pair)
    stream = Stream()
    with trouble(apilb) as cause:
        for _ in range(2):
            apilb.wait_state("ready", *cluster.up(1))
        assert_no_spin(apilb)
        assert len(apilb.log_lines(cause)) == 1
        assert saved(apilb) == set(map(str, pair))
        stream.check()
    wait_saved(apilb, *cluster.servers)
    apilb.wait_log("can be saved again")
    assert os.listdir(apilb.saved_list.parent) == ["servers.json"]


def test_failing_save_beside_a_watched_file_does_not_feed_itself(cluster, apilb, pair):
    """Each try leaves and removes a temporary file, which is news to the watcher."""
    apilb.state_dir = apilb.directory
    (apilb.directory / "servers.json").mkdir()
    start_settled(apilb, *pair)
    apilb.wait_log("without saving")
    with tracing(apilb) as trace:
        started = time.monotonic()
        wait_probes(pair[0], 8)
    assert trace.read_text().count("rename") <= 2 + (time.monotonic() - started) / 10


CORRUPTIONS = {
    "empty": lambda text: b"",
    "cut-short": lambda text: text[:len(text) // 2],
    "zeroed": lambda text: bytes(len(text)),
    "noise": lambda text: random.Random(1).randbytes(4096),
    "vast": lambda text: text + b" " * (2 << 20),
    "newer": lambda text: text.replace(b'"version": 1', b'"version": 99'),
    "junk-address": lambda text: text.replace(b"192.0.2.12", b"\\u001b[2J"),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_corrupt_list_costs_one_warning_and_is_replaced(apilb, pair, corrupt):
    start_settled(apilb, *pair)
    apilb.stop()
    sound = apilb.saved_list.read_bytes()
    apilb.saved_list.write_bytes(corrupt(sound))
    start_settled(apilb, *pair)
    assert len(apilb.log_lines("ignoring the saved list.*servers.json")) == 1
    wait_for(lambda: apilb.saved_list.read_bytes() == sound)
    assert "\x1b" not in apilb.log


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("/dev/zero"),
                                  lambda path: path.symlink_to(path.name)],
                         ids=["pipe", "endless", "loop"])
def test_list_that_is_no_file_does_not_hang_the_start(cluster, apilb, pair, make):
    make(apilb.saved_list)
    start_settled(apilb, *pair)
    assert_recovers(apilb, cluster)


def test_link_in_place_of_the_temporary_file_is_not_written_through(apilb, pair, tmp_path):
    (tmp_path / "precious").write_text("precious")
    (apilb.state_dir / ".servers.json.new").symlink_to(tmp_path / "precious")
    start_settled(apilb, *pair)
    wait_saved(apilb, *pair)
    assert (tmp_path / "precious").read_text() == "precious"


def test_state_directory_that_is_removed_is_made_again(cluster, apilb, pair):
    start_settled(apilb, *pair)
    wait_saved(apilb, *pair)
    shutil.rmtree(apilb.state_dir)
    assert_recovers(apilb, cluster)


@contextlib.contextmanager
def tracing(apilb, *options):
    """Yields the file that gets the system calls which touch the saved list or its directory."""
    trace = apilb.manifest_dir / ".traces" / "trace"
    trace.parent.mkdir(exist_ok=True)
    paths = [apilb.state_dir, apilb.state_dir / "servers.json",
             apilb.state_dir / ".servers.json.new"]
    with subprocess.Popen(["strace", "-o", trace, "-fp", str(apilb.helper_pid), *options,
                           *(f"--trace-path={path}" for path in paths)],
                          stderr=subprocess.PIPE, text=True) as strace:
        try:
            assert any("attached" in line for line in strace.stderr)
            assert apilb.is_live()
            yield trace
        finally:
            strace.terminate()


def test_kill_at_any_point_of_a_save_leaves_the_old_list_or_the_new(plain, cluster, apilb, pair):
    seed, old, new = pair[0], {pair[0].address}, set(map(str, pair))

    def go_back():
        cluster.advertise(seed)
        start_settled(apilb, seed, discovery_interval="50ms")
        wait_saved(apilb, seed)

    go_back()
    with tracing(apilb) as trace:
        cluster.advertise(*pair)
        apilb.wait_listed("cluster", *pair)
        wait_saved(apilb, *pair)
        wait_for(lambda: "+++ exited" in trace.read_text().partition("rename")[2], "the worker")
    calls = re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.MULTILINE)
    # What a power cut needs: the bytes are on the disk before the name is, and then the name.
    assert re.search(r"write fsync rename\w* fsync", " ".join(calls)), calls
    apilb.stop()

    outcomes, seen = [], Counter()
    for call in calls:
        seen[call] += 1
        go_back()
        with tracing(apilb, f"--inject={call}:signal=KILL:when={seen[call]}") as trace:
            cluster.advertise(*pair)
            # Each worker that tries the save again is killed at the same point.
            wait_for(lambda: "killed by SIGKILL" in trace.read_text(), "the worker's death")
            os.kill(apilb.helper_pid, signal.SIGSTOP)
            apilb.kill()
        outcomes.append(saved(apilb))
    assert outcomes == sorted(outcomes, key=len) and outcomes[0] == old and outcomes[-1] == new
    assert all(outcome in (old, new) for outcome in outcomes)
    seed.kill()
    apilb.start()
    assert whoami() == pair[1].address
    assert not apilb.log_lines("ignoring")
