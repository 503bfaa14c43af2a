"""Fixtures for the tests under systemd, and of the packages."""

import shutil
from pathlib import Path
from typing import Iterator

import pytest

from harness.network import Network
from system.service import ROOT, Service, bare_node, build_directory, output_of, plain_binary


@pytest.fixture
def bare(network: Network, tmp_path: Path) -> Iterator[Service]:
    """On a node where nothing is installed yet."""
    with bare_node(tmp_path, build_directory()) as service:
        yield service


@pytest.fixture
def shipped(bare: Service) -> Service:
    """The optimised binary, with not a line of the unit changed."""
    bare.install(plain_binary())
    return bare


@pytest.fixture
def service(bare: Service) -> Service:
    """Under the sanitizers."""
    bare.install_instrumented()
    return bare


@pytest.fixture(scope="session")
def source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A clean copy, so that the scripts start from nothing and leave nothing of root's behind."""
    copy = tmp_path_factory.mktemp("source") / "apilb"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(
        ".*", "build", "autom4te.cache", "configure", "config.status", "*.o", "*.a"))
    return copy


@pytest.fixture(scope="session")
def deb(source: Path) -> Path:
    return Path(output_of(source / "scripts/build-deb").strip())


@pytest.fixture(scope="session")
def static(source: Path) -> list[Path]:
    """The binary and the tarball."""
    return [Path(line) for line in output_of(source / "scripts/build-static").splitlines()]
