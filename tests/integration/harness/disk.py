"""Disks that stop answering. Every mount is made in a mount namespace that the test owns."""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Iterator, Union

from harness.wait import wait_for


class Disks:
    """In the mount namespace of process `pid`. A command run under `prefix` sees them."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.prefix = ["nsenter", f"--mount=/proc/{pid}/ns/mnt"]

    def _run(self, *command: object, fds: tuple[int, ...] = ()) -> None:
        subprocess.run([*self.prefix, f"--pid=/proc/{self._pid}/ns/pid", *map(str, command)],
                       check=True, pass_fds=fds)

    def inside(self, path: Union[str, Path]) -> Path:
        return Path(f"/proc/{self._pid}/root{path}")

    @contextlib.contextmanager
    def hung(self, path: Union[str, Path]) -> Iterator[None]:
        """Covers a file or a directory with one that never answers, like a dead NFS mount."""
        mode = "40000" if self.inside(path).is_dir() else "100000"
        with open("/dev/fuse", "r+b", buffering=0) as device:
            fd = device.fileno()
            self._run("mount", "-icnt", "fuse", "-o",
                      f"fd={fd},rootmode={mode},user_id=0,group_id=0,allow_other", "hung", path,
                      fds=(fd,))
            try:
                yield
            finally:
                self._run("umount", "-icnl", path)

    def add_disk(self, path: Union[str, Path], image: Path) -> None:
        """Mounts a small file system of its own there, for frozen(). `image` is inside too."""
        with self.inside(image).open("wb") as file:
            file.truncate(8 << 20)
        subprocess.run(["/usr/sbin/mkfs.ext4", "-q", self.inside(image)], check=True)
        self.inside(path).mkdir(parents=True, exist_ok=True)
        self._run("mount", "-no", "loop", image, path)

    @contextlib.contextmanager
    def frozen(self, path: Union[str, Path]) -> Iterator[None]:
        """Reads go on. A process that writes can't even be killed until the block ends."""
        assert os.path.ismount(self.inside(path)), "only a disk from add_disk() may be frozen"
        self._run("fsfreeze", "--freeze", path)
        try:
            yield
        finally:
            self._run("fsfreeze", "--unfreeze", path)


@contextlib.contextmanager
def private_disks() -> Iterator[Disks]:
    """In a new namespace, which outlives any daemon that is started in it."""
    with subprocess.Popen(["unshare", "--mount", "--propagation", "private", "cat"],
                          stdin=subprocess.PIPE) as holder:
        wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n", "the namespace")
        yield Disks(holder.pid)
