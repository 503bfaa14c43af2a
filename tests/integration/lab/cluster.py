"""The control plane: up to four kube-apiservers on etcd, with the faults they can suffer."""

import ssl
from collections.abc import Sequence
from pathlib import Path

from harness.wait import wait_for

from .client import PORT, Client
from .etcd import CLIENT_PORT, Etcd, Member
from .host import Host, Process
from .node import Node
from .pki import Pki

NETWORK = "198.18.0"
SERVICE = "kubernetes.default.svc"

BLACKHOLE = f"""
table ip blackhole {{
    chain rx {{ type filter hook input priority 0; ip saddr {NETWORK}.100-{NETWORK}.254 drop; }}
    chain tx {{ type filter hook output priority 0; ip daddr {NETWORK}.100-{NETWORK}.254 drop; }}
}}
"""

NO_ETCD = f"""
table ip no_etcd {{
    chain tx {{ type filter hook output priority 0; tcp dport {CLIENT_PORT} drop; }}
}}
"""


class Apiserver:
    """A control-plane host and its kube-apiserver. Until that starts, the port refuses."""

    def __init__(self, host: Host, hub: Host, etcd: Member, pki: Pki, flags: Sequence[str]) -> None:
        self.host = host
        #: The only member that it knows.
        self.etcd = etcd
        self.ip = self.host.ip
        self.address = f"{self.ip}:{PORT}"
        #: As the administrator, by a path that blackhole() leaves open.
        self.client = Client(hub, self.ip, pki.client_context("admin"))
        self._pki = pki
        self._flags = flags
        self._process: Process | None = None
        self._expired = False
        self.issue_certificate()

    def issue_certificate(self, localhost: bool = True) -> None:
        """kubeadm's default names, and 127.0.0.1. A running apiserver loads it by itself."""
        names = [self.host.name, "kubernetes", "kubernetes.default", SERVICE,
                 f"{SERVICE}.cluster.local"]
        addresses = ["10.96.0.1", self.ip] + (["127.0.0.1"] if localhost else [])
        self._pki.issue(self.host.name, "/CN=kube-apiserver",
                        [f"DNS:{name}" for name in names] + [f"IP:{ip}" for ip in addresses])

    def serves_its_certificate(self) -> bool:
        """Whether the running apiserver has loaded the one that was issued last."""
        connection = self.client.connect()
        try:
            assert isinstance(connection.sock, ssl.SSLSocket)
            return connection.sock.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(
                (self._pki.directory / f"{self.host.name}.crt").read_text())
        finally:
            connection.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    @property
    def process(self) -> Process:
        assert self._process is not None, f"{self.host.name} was never started"
        return self._process

    def start(self, *flags: str, authorizers: str = "Node,RBAC") -> None:
        """Returns at once; see wait_ready()."""
        assert not self.running
        pki = self._pki.directory
        self._process = self.host.spawn("apiserver", [
            "kube-apiserver", f"--advertise-address={self.ip}", f"--secure-port={PORT}",
            f"--etcd-servers={self.etcd.url}", f"--authorization-mode={authorizers}",
            "--enable-admission-plugins=NodeRestriction", "--enable-bootstrap-token-auth",
            "--allow-privileged", f"--client-ca-file={pki}/ca.crt",
            f"--tls-cert-file={pki}/{self.host.name}.crt",
            f"--tls-private-key-file={pki}/{self.host.name}.key",
            "--service-cluster-ip-range=10.96.0.0/12",
            f"--service-account-issuer=https://{SERVICE}.cluster.local",
            f"--service-account-key-file={pki}/sa.key",
            f"--service-account-signing-key-file={pki}/sa.key", *self._flags, *flags])

    def wait_ready(self) -> None:
        def ready() -> bool:
            self.process.check_running()
            return self.client.answers("/readyz")
        wait_for(ready, f"{self.host.name} to be ready", timeout=180)

    def stop(self) -> None:
        """A graceful shutdown."""
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def freeze(self) -> None:
        """Its kernel goes on accepting connections and acknowledging bytes."""
        self.process.freeze()

    def blackhole(self) -> None:
        """Drops every packet to and from the nodes. It still reaches etcd, so it stays listed."""
        self.host.run(["nft", "-f", "-"], stdin=BLACKHOLE)

    def lose_etcd(self) -> None:
        """As when its own etcd member's disk fails. The other apiservers still reach theirs."""
        self.host.run(["nft", "-f", "-"], stdin=NO_ETCD)

    def expire_certificate(self) -> None:
        """Returns at once. A running apiserver loads the expired certificate by itself."""
        self._pki.redate(self.host.name, days=-1)
        self._expired = True

    def reconnect(self) -> None:
        """Undoes blackhole() and lose_etcd()."""
        self.host.run(["nft", "flush", "ruleset"])

    def heal(self) -> None:
        """Undoes any fault. Returns at once; see wait_ready()."""
        self.reconnect()
        if self._expired:
            self._pki.redate(self.host.name, days=365)
            self._expired = False
        if self.running:
            self.process.thaw()
        else:
            self.start()


class Cluster:
    """Ready once made. `spares` are further control-plane hosts whose apiserver has not started;
    `flags` go to every apiserver. All share one etcd member on the hub, unless `stacked`: then each
    has a member on its own host and knows no other, as with kubeadm, and spares use the first."""

    def __init__(self, directory: Path, apiservers: int = 3, spares: int = 0,
                 flags: Sequence[str] = (), stacked: bool = False) -> None:
        self.directory = directory.resolve()
        logs = self.directory / "log"
        logs.mkdir(parents=True)
        self.pki = Pki(self.directory / "pki")
        self.pki.issue("admin", "/O=system:masters/CN=admin")
        #: The administrator's kubeconfig, for https://127.0.0.1:6443.
        self.admin_kubeconfig = self.directory / "admin.conf"
        self.admin_kubeconfig.write_text(self.pki.kubeconfig("admin"))
        self._hosts: list[Host] = []
        self.nodes: list[Node] = []
        self.hub = Host("hub", f"{NETWORK}.1", logs)
        try:
            for number in range(1, apiservers + spares + 1):
                self._hosts.append(Host(f"cp{number}", f"{NETWORK}.{10 + number}", logs, self.hub))
            self.etcd = Etcd(self._hosts[:apiservers] if stacked else [self.hub],
                             self.directory / "etcd")
            servers = [Apiserver(host, self.hub, self.etcd.member_for(host), self.pki, flags)
                       for host in self._hosts]
            self.apiservers, self.spares = servers[:apiservers], servers[apiservers:]
            self.heal()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every process. The directory is the caller's to remove."""
        for host in [*self.nodes, *self._hosts, self.hub]:
            host.close()

    def heal(self) -> None:
        """Undoes every fault, stops the spares, and waits until just the apiservers are listed."""
        self.etcd.heal()
        for spare in self.spares:
            spare.reconnect()
            if spare.running:
                spare.stop()
        for server in self.apiservers:
            server.heal()
        for server in self.apiservers:
            server.wait_ready()
        wait_for(lambda: self.listed() == {server.ip for server in self.apiservers},
                 "the apiservers to be listed", timeout=90)

    def healthy(self) -> Apiserver:
        """Some apiserver that is ready."""
        for server in self.apiservers:
            if server.client.answers("/readyz"):
                return server
        return self.apiservers[0]

    def listed(self) -> set[str]:
        """The addresses in the Endpoints default/kubernetes."""
        client = self.healthy().client
        path = "/api/v1/namespaces/default/endpoints/kubernetes"
        subsets = client.get(path).get("subsets", []) if client.answers(path) else []
        return {address["ip"] for subset in subsets for address in subset["addresses"]}

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        """As the administrator, straight to an apiserver."""
        return self.hub.run(["kubectl", "--kubeconfig", self.admin_kubeconfig,
                             "--cache-dir", self.directory / "cache",
                             "--server", f"https://{self.healthy().address}", *arguments], stdin)

    def add_node(self) -> Node:
        number = len(self.nodes) + 1
        self.nodes.append(Node(f"node{number}", f"{NETWORK}.{100 + number}", self.hub, self.pki))
        return self.nodes[-1]
