"""The program under test, as an operator sees it: flags, files, signals, its log and admin port."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional, Sequence

from harness.network import inside, split
from harness.pki import replace_file
from harness.wait import PATIENCE, wait_equal, wait_for

ADMIN = "127.0.0.1:6449"
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
INHERITED = re.compile(r"PATH|LD_LIBRARY_PATH|[A-Z]+SAN_\w+|GCOV_\w+|LLVM_PROFILE_FILE")
SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')

# For tests of rules that are not about the default intervals.
QUICK_PROBES = {"probe_interval": "200ms", "standby_interval": "300ms"}
QUICK = {**QUICK_PROBES, "discovery_interval": "300ms"}
DEFAULT_INTERVALS = dict.fromkeys(QUICK)


def binary() -> str:
    path = os.environ.get("APILB")
    assert path, "set APILB to the path of the apilb to test"
    return os.path.abspath(path)


def _dashed(value: object) -> object:
    if isinstance(value, dict):
        return {key.replace("_", "-"): _dashed(item)
                for key, item in value.items() if item is not None}
    if isinstance(value, (list, tuple)):
        return [_dashed(item) for item in value]
    return value if isinstance(value, (int, str)) else str(value)


class Apilb:
    """One node's apilb, with all its files in `directory`. It can be started again after a stop.

    Keys are given as keywords, with _ for -; None leaves a key at its default. Mock servers and
    paths stand for their text. `prefix` is a command that execs its arguments. With `namespace`,
    the path of a network namespace, the daemon runs there and its admin port is asked there.
    """

    def __init__(self, directory: Path, prefix: Sequence[str] = (),
                 namespace: Optional[str] = None) -> None:
        self.directory = directory
        self.config = directory / "apilb.yaml"
        self.kubeconfig = directory / "kubelet.conf"
        self.state_dir = directory / "state"
        self.saved_list = self.state_dir / "servers.json"
        self.manifest_dir = directory / "manifests"
        self.log_file = directory / "apilb.log"
        self.prefix = list(prefix)
        self.namespace = namespace
        self.admin = ADMIN
        self.keys: dict[str, object] = {}
        self.env = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
        self.process: Optional[subprocess.Popen[bytes]] = None
        for path in (self.state_dir, self.manifest_dir):
            path.mkdir(parents=True, exist_ok=True)
        self.config.touch()
        self.log_file.touch()

    def configure(self, **keys: object) -> None:
        """Changes these keys in the configuration file, and keeps the others."""
        self.keys.update(keys)
        replace_file(self.config, json.dumps(_dashed(self.keys), indent=1))

    def command(self, *arguments: object) -> list[str]:
        enter = ["nsenter", f"--net={self.namespace}"] if self.namespace else []
        return [*enter, *self.prefix, binary(), *map(str, arguments)]

    def own_files(self) -> list[str]:
        """Flags that keep it off this machine's files, for each such key that the test left out."""
        paths = {"config": self.config, "kubeconfig": self.kubeconfig,
                 "state_dir": self.state_dir, "manifest_dir": self.manifest_dir}
        return [f"--{key.replace('_', '-')}={path}"
                for key, path in paths.items() if self.keys.get(key) is None]

    def run(self, *arguments: object) -> "subprocess.CompletedProcess[str]":
        """Runs a command that ends by itself, with just these arguments."""
        result = subprocess.run(self.command(*arguments), env=self.env, capture_output=True,
                                stdin=subprocess.DEVNULL, text=True, timeout=2 * PATIENCE)
        assert not SANITIZER_REPORT.search(result.stderr), result.stderr
        return result

    def check(self, *flags: object) -> "subprocess.CompletedProcess[str]":
        return self.run("check", *self.own_files(), *flags)

    def spawn(self, *flags: object, **keys: object) -> "subprocess.Popen[bytes]":
        """Starts the daemon and does not wait for it."""
        assert self.process is None, "already running"
        if keys:
            self.configure(**keys)
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(*self.own_files(), *flags), env=self.env,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self.process

    def start(self, *flags: object, **keys: object) -> None:
        """Starts the daemon, and returns once `self.admin` answers."""
        process = self.spawn(*flags, **keys)

        def live() -> bool:
            assert process.poll() is None, f"exited with {process.returncode}:\n{self.log}"
            return self.is_live()

        wait_for(live, "/livez")

    def is_live(self) -> bool:
        with contextlib.suppress(ConnectionError):
            return self.get("/livez")[0] == 200
        return False

    @property
    def pid(self) -> int:
        assert self.process, "not running"
        return self.process.pid

    @property
    def helper_pid(self) -> int:
        """As the daemon's namespace numbers it; 0 while there is none."""
        return int(self.status()["files"]["helper_pid"] or 0)

    def stuck(self) -> dict[str, str]:
        """The operation that is stuck, by path."""
        return {file["path"]: file["operation"] for file in self.status()["files"]["stuck"]}

    def wait_exit(self) -> int:
        assert self.process, "not running"
        process, self.process = self.process, None
        try:
            return process.wait(PATIENCE)
        finally:
            process.kill()
            process.wait()

    def stop(self) -> None:
        """SIGTERM must end it with status 0, and no sanitizer may have spoken."""
        if self.process:
            # Not SIGCONT after SIGTERM: that can upset LeakSanitizer, which stops us at exit.
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            status = self.wait_exit()
            assert status == 0, f"exited with {status}:\n{self.log}"
        assert not SANITIZER_REPORT.search(self.log), self.log

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self.wait_exit()

    def restart(self, *flags: object, **keys: object) -> None:
        self.stop()
        self.start(*flags, **keys)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def reload(self, **keys: object) -> bool:
        """Changes these keys, sends SIGHUP, and returns whether the file was accepted."""
        if keys:
            self.configure(**keys)
        before = self.metric("apilb_config_reloads_total")
        os.kill(self.pid, signal.SIGHUP)
        wait_for(lambda: self.metric("apilb_config_reloads_total") > before, "the reload")
        return bool(self.status()["config"]["ok"])

    @property
    def log(self) -> str:
        """Of every run so far."""
        return self.log_file.read_text(errors="replace")

    def log_lines(self, pattern: str) -> list[str]:
        return [line for line in self.log.splitlines() if re.search(pattern, line)]

    def wait_log(self, pattern: str) -> str:
        return wait_for(lambda: self.log_lines(pattern), f"a log line with {pattern!r}")[0]

    def get(self, path: str, method: str = "GET") -> tuple[int, str]:
        connection = http.client.HTTPConnection(*split(self.admin), timeout=PATIENCE)
        with contextlib.closing(connection):
            with inside(self.namespace) if self.namespace else contextlib.nullcontext():
                connection.connect()
            connection.request(method, path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def status(self) -> Any:
        code, body = self.get("/status")
        assert code == 200, body
        return json.loads(body)

    def pool(self, name: str = "apiserver") -> Any:
        return {pool["name"]: pool for pool in self.status()["pools"]}[name]

    def servers(self, pool: str = "apiserver") -> dict[str, Any]:
        """A pool's servers by address."""
        return {server["address"]: server for server in self.pool(pool)["servers"]}

    def server(self, server: object, pool: str = "apiserver") -> Any:
        """One server's entry, or an empty one."""
        return self.servers(pool).get(str(server), {})

    def listed(self, source: str, pool: str = "apiserver") -> set[str]:
        """The addresses that a source gives."""
        return {key for key, entry in self.servers(pool).items() if source in entry["sources"]}

    def wait_listed(self, source: str, *servers: object, pool: str = "apiserver") -> None:
        """Until the source gives just these."""
        wait_equal(lambda: self.listed(source, pool), set(map(str, servers)))

    def wait_state(self, state: str, *servers: object, pool: str = "apiserver") -> None:
        def states() -> dict[str, object]:
            known = self.servers(pool)
            return {str(server): known.get(str(server), {}).get("state") for server in servers}

        wait_equal(states, {str(server): state for server in servers})

    def wait_mode(self, mode: str, pool: str = "apiserver") -> None:
        wait_equal(lambda: self.pool(pool)["discovery"]["mode"], mode)

    def metrics(self) -> list[tuple[str, Mapping[str, str], float]]:
        """Every sample, as name, labels and value."""
        code, body = self.get("/metrics")
        assert code == 200, body
        samples: list[tuple[str, Mapping[str, str], float]] = []
        for line in body.splitlines():
            if line and not line.startswith("#"):
                match = SAMPLE.fullmatch(line)
                assert match, line
                samples.append((match[1], dict(LABEL.findall(match[2] or "")), float(match[3])))
        return samples

    def metric(self, name: str, **labels: object) -> float:
        """The sum of the samples that have these labels. There must be one."""
        values = [value for found, has, value in self.metrics() if found == name
                  and all(has.get(key) == str(wanted) for key, wanted in labels.items())]
        assert values, f"no sample of {name} with {labels}"
        return sum(values)
