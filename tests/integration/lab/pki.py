"""The cluster's certificates and kubeconfigs. Keys are RSA 2048, as kubeadm's are, so that a
handshake costs what it does in production."""

import base64
import datetime
import hashlib
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness.pki import replace_file

from .host import run

LOCAL_URL = "https://127.0.0.1:6443"

KUBECONFIG = """\
apiVersion: v1
kind: Config
current-context: lab
contexts:
- name: lab
  context: {{cluster: lab, user: {name}}}
clusters:
- name: lab
  cluster:
    server: {server}
    certificate-authority: {directory}/ca.crt
users:
- name: {name}
  user:
    client-certificate: {directory}/{name}.crt
    client-key: {directory}/{name}.key
"""


class Pki:
    """Keeps NAME.crt and NAME.key for each identity in one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.ca = directory / "ca.crt"
        directory.mkdir(mode=0o700)
        self._create("ca", "/CN=kubernetes")
        run(["openssl", "genrsa", "-out", directory / "sa.key", "2048"])

    def _create(self, name: str, subject: str, *options: str | Path) -> None:
        run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "365",
             "-subj", subject, "-keyout", self.directory / f"{name}.key",
             "-out", self.directory / f"{name}.crt", *options])

    def issue(self, name: str, subject: str, names: list[str] | None = None) -> None:
        """A serving certificate if it has `names` (DNS:x or IP:y), else a client's."""
        extensions = ["basicConstraints=critical,CA:FALSE",
                      f"extendedKeyUsage={'serverAuth' if names else 'clientAuth'}"]
        if names:
            extensions.append("subjectAltName=" + ",".join(names))
        self._create(name, subject, "-CA", self.ca, "-CAkey", self.directory / "ca.key",
                     *(word for extension in extensions for word in ("-addext", extension)))

    def redate(self, name: str, days: int) -> None:
        """Signs a certificate again, with the same key, to expire so many days from now."""
        path = self.directory / f"{name}.crt"
        old = x509.load_pem_x509_certificate(path.read_bytes())
        key = serialization.load_pem_private_key((self.directory / "ca.key").read_bytes(), None)
        assert isinstance(key, rsa.RSAPrivateKey)
        now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
        new = x509.CertificateBuilder(
            old.issuer, old.subject, old.public_key(), x509.random_serial_number(),
            now - datetime.timedelta(days=365), now + datetime.timedelta(days=days),
            list(old.extensions)).sign(key, hashes.SHA256())
        replace_file(path, new.public_bytes(serialization.Encoding.PEM))

    def kubeconfig(self, name: str, server: str = LOCAL_URL) -> str:
        return KUBECONFIG.format(name=name, server=server, directory=self.directory)

    def client_context(self, name: str) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca)
        # Python 3.13 asks more of a CA than kubectl does.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(self.directory / f"{name}.crt", self.directory / f"{name}.key")
        return context

    def ca_hash(self) -> str:
        """The value for kubeadm's --discovery-token-ca-cert-hash."""
        lines = run(["openssl", "x509", "-pubkey", "-noout", "-in", self.ca]).splitlines()
        return "sha256:" + hashlib.sha256(base64.b64decode("".join(lines[1:-1]))).hexdigest()
