"""scripts/lib/kubernetes.sh on a machine with no Kubernetes, against a mock of the release site."""

import hashlib
import http.server
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

COMMON = Path(__file__).parents[3] / "scripts/lib/common.sh"
TOOLS = "bash chmod curl dirname mkdir mv realpath rm sha256sum uname".split()
PROGRAM = b"#!/bin/sh\necho downloaded\n"


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path.rpartition("/")[2])
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(network):
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        server.asked = []
        server.files = {"kubectl": PROGRAM,
                        "kubectl.sha256": hashlib.sha256(PROGRAM).hexdigest().encode()}
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def kubectl(site, tmp_path):
    """Asks for kubectl and runs it. PATH holds only tmp_path/bin."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for tool in TOOLS:
        os.symlink(shutil.which(tool), tools / tool)
    env = {"PATH": str(tools), "XDG_CACHE_HOME": str(tmp_path / "cache"),
           "KUBERNETES_RELEASES": f"http://127.0.0.1:{site.server_port}/release"}
    script = 'source "$0"; PATH=$1; need_kubernetes kubectl; kubectl'
    return lambda **more: subprocess.run(["bash", "-c", script, COMMON, tools], env=env | more,
                                         text=True, capture_output=True, timeout=60)


def install(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_release_is_downloaded_once(site, kubectl):
    assert [kubectl().stdout for _ in range(2)] == ["downloaded\n"] * 2
    checksum, binary = site.asked
    assert binary.startswith("/release/v1.") and "/bin/linux/" in binary
    assert checksum == f"{binary}.sha256"


@pytest.mark.parametrize("files, complaint", [
    ({"kubectl": PROGRAM[:-1]}, "does not match its published checksum"),
    ({"kubectl.sha256": b""}, "does not match its published checksum"),
    ({"kubectl.sha256": None}, "can't download"),
    ({"kubectl": None}, "can't download"),
], ids=["wrong checksum", "empty checksum", "no checksum", "no binary"])
def test_unverified_download_is_neither_run_nor_kept(site, kubectl, tmp_path, files, complaint):
    site.files.update(files)
    result = kubectl()
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr
    assert not list(tmp_path.glob("cache/**/kubectl*"))


def test_binaries_on_path_come_first(site, kubectl, tmp_path):
    install(tmp_path / "bin/kubectl", "echo installed")
    assert kubectl().stdout == "installed\n"
    assert site.asked == []


def test_chosen_version_comes_before_path(site, kubectl, tmp_path):
    install(tmp_path / "bin/kubectl", "echo installed")
    assert kubectl(KUBERNETES_VERSION="v1.30.3").stdout == "downloaded\n"
    assert site.asked[0].startswith("/release/v1.30.3/")
    assert "not a version" in kubectl(KUBERNETES_VERSION="latest").stderr


def test_failing_micromamba_falls_back_to_the_release(kubectl, tmp_path):
    install(tmp_path / "bin/micromamba", "echo no channel; exit 1")
    result = kubectl()
    assert "no channel" in result.stderr
    assert result.stdout == "downloaded\n"
