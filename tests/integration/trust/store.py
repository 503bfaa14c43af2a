"""The part of systemd that a restart needs: a notify socket and a descriptor store."""

import fcntl
import os
import socket
import subprocess
import threading
from pathlib import Path

from harness.daemon import Apilb
from harness.wait import PATIENCE

FIRST_PASSED = 3
FIRST_STORED = 512  # clear of the numbers that they are passed as


class Supervised(Apilb):
    """Each start gets the descriptors that earlier runs stored. close() after the last."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._stored: list[tuple[str, int]] = []
        self._caught_up = threading.Semaphore(0)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind("\0notify")  # abstract, so the network namespace's own
        self.env["NOTIFY_SOCKET"] = "@notify"
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def spawn(self, *flags: object, **keys: object) -> "subprocess.Popen[bytes]":
        assert self.process is None, "already running"
        self.configure(**keys)
        self._socket.sendto(b"CATCH-UP", "\0notify")
        assert self._caught_up.acquire(timeout=PATIENCE)
        # In rising order, no move overwrites a descriptor that is yet to be moved.
        self._stored.sort(key=lambda entry: entry[1])
        fds = [fd for _, fd in self._stored]
        moves = " ".join(f"{to}<&{fd}-" for to, fd in enumerate(fds, FIRST_PASSED))
        passed = {"LISTEN_FDS": str(len(fds)),
                  "LISTEN_FDNAMES": ":".join(name for name, _ in self._stored)}
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                ["bash", "-c", f'exec {moves}; LISTEN_PID=$$ exec "$@"', "bash",
                 *self.command(*self.own_files(), *flags)],
                env={**self.env, **passed}, pass_fds=fds, stdin=subprocess.DEVNULL, stdout=log,
                stderr=log)
        return self.process

    def close(self) -> None:
        self._socket.sendto(b"", "\0notify")
        self._thread.join()
        self._socket.close()
        for _, fd in self._stored:
            os.close(fd)

    def _listen(self) -> None:
        while True:
            data, fds, _, _ = socket.recv_fds(self._socket, 4096, 253)
            if not data:
                return
            fields = dict(line.partition("=")[::2] for line in data.decode().splitlines())
            name = fields.get("FDNAME", "")
            for fd in fds:
                self._stored.append((name, fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_STORED)))
                os.close(fd)
            if "FDSTOREREMOVE" in fields:
                for entry in [entry for entry in self._stored if entry[0] == name]:
                    self._stored.remove(entry)
                    os.close(entry[1])
            if "CATCH-UP" in fields:
                self._caught_up.release()
