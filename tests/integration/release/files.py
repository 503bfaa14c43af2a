"""The files of a release, and what a box needs to install them."""

import hashlib
import os
import platform
import re
from pathlib import Path

from system.box import Box
from system.service import ROOT, output_of

VERSION = re.findall(r"AC_INIT\(\[apilb\], \[(.*)\]\)", (ROOT / "configure.ac").read_text())[0]
NATIVE = platform.machine()

# Debian's rpm knows of no installed package, so it is told of the one file that apilb's requires.
SHELL_SPEC = """
Name: shell
Version: 1
Release: 1
Summary: -
License: -
BuildArch: noarch
Provides: /bin/sh
%description
%files
"""


def names(machine: str) -> dict[str, str]:
    debian, systemd = {"x86_64": ("amd64", "x86-64"), "aarch64": ("arm64", "arm64")}[machine]
    return {"deb": f"apilb_{VERSION}_{debian}.deb", "rpm": f"apilb-{VERSION}-1.{machine}.rpm",
            "raw": f"apilb-{VERSION}-{systemd}.raw", "binary": f"apilb-{VERSION}-linux-{machine}",
            "tar.gz": f"apilb-{VERSION}-linux-{machine}.tar.gz"}


def directory() -> Path:
    path = os.environ.get("APILB_RELEASE")
    assert path, "set APILB_RELEASE to a directory that scripts/release has filled"
    return Path(path).resolve()


def machines() -> list[str]:
    return os.environ.get("APILB_MACHINES", NATIVE).split()


def released(kind: str, machine: str = NATIVE) -> Path:
    return directory() / names(machine)[kind]


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def unpack(kind: str, tree: Path, machine: str = NATIVE) -> Path:
    tree.mkdir(parents=True)
    output_of("sh", "-c", {
        "deb": 'dpkg-deb --extract "$0" .', "rpm": 'rpm2cpio "$0" | cpio -id',
        "raw": 'unsquashfs -f -d . "$0"', "tar.gz": 'tar -xzf "$0"'}[kind],
        released(kind, machine), cwd=tree)
    return tree


def rpmbuild(work: Path, *arguments: object) -> Path:
    output_of("rpmbuild", f"--define=_topdir {work}", f"--define=_dbpath {work}/db", *arguments)
    return next(work.glob("RPMS/*/*.rpm"))


def rebuilt(kind: str, work: Path) -> Path:
    """The released package with a changed example, in work/out with its SHA256SUMS."""
    tree, out = work / "tree", work / "out"
    out.mkdir(parents=True)
    package = out / names(NATIVE)[kind].replace("-1.", "-2.")
    unpack(kind, tree)
    next(tree.glob("**/share/apilb/apilb.yaml")).write_text("# A new example\n")
    if kind == "deb":
        output_of("dpkg-deb", "--control", released(kind), tree / "DEBIAN")
        output_of("dpkg-deb", "-Znone", "--build", tree, package)
    elif kind == "rpm":
        spec = (ROOT / "scripts/package/apilb.spec.in").read_text()
        (work / "spec").write_text(spec.replace("@VERSION@", VERSION).replace("1%{?dist}", "2"))
        rpmbuild(work, "-bb", f"--define=prebuilt {tree}", work / "spec").rename(package)
    elif kind == "raw":
        output_of("mksquashfs", tree, package)
    else:
        output_of("sh", "-c", 'find . -type f | tar -czf "$0" -T -', package, cwd=tree)
    (out / "SHA256SUMS").write_text(f"{sha256(package)}  {package.name}\n")
    return package


def prepare_rpm(box: Box) -> None:
    box.write("/tmp/shell.spec", SHELL_SPEC)
    box.run("rpmbuild", "-bb", "--define=_topdir /tmp/shell", "/tmp/shell.spec")
    box.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    box.run("rpm", "--install", "/tmp/shell/RPMS/noarch/shell-1-1.noarch.rpm")


def prepare_sysext(box: Box) -> None:
    """Makes /usr one read-only mount, and gives the box loop devices."""
    box.run("sh", "-ec", """
        cp -a /lib/systemd/system /run/units
        umount /lib/systemd/system
        rm -r /lib/systemd/system
        mv /run/units /lib/systemd/system
        mount --bind -o ro /usr /usr
        mknod /dev/loop-control c 10 237
        for number in $(seq 0 255); do mknod /dev/loop$number b 7 $number; done
        systemctl start multi-user.target""")
    assert box.attempt("touch", "/usr/x")[0] != 0


def merge_sysext(box: Box) -> None:
    box.run("systemd-sysext", "refresh")
    box.run("systemctl", "daemon-reload")
