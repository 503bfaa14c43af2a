"""Certificates, and the files that hold them."""

import base64
import datetime
import ipaddress
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Mapping, Optional, Union

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


@dataclass(frozen=True)
class Identity:
    """A certificate and its key, in PEM, and when it expires in Unix seconds."""

    certificate: str
    key: str
    expiry: int

    @property
    def pem(self) -> str:
        return self.certificate + self.key

    def inline(self) -> dict[str, str]:
        """As a kubeconfig's user."""
        return {
            "client-certificate-data": encode(self.certificate),
            "client-key-data": encode(self.key),
        }


class Authority:
    def __init__(self, name: str = "kubernetes") -> None:
        self._name = _subject(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        root = self._sign(name, self._key, 3650, x509.BasicConstraints(True, None))
        self.certificate, self.expiry = root.certificate, root.expiry

    def issue(self, subject: str, names: Iterable[str] = (), days: float = 365,
              starts_in_days: Optional[float] = None) -> Identity:
        """`names` are DNS names and IP addresses. Negative days give an expired certificate."""
        alternatives = [_general_name(name) for name in names]
        extension: x509.ExtensionType = x509.BasicConstraints(False, None)
        if alternatives:
            extension = x509.SubjectAlternativeName(alternatives)
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(subject, key, days, extension, starts_in_days)

    def _sign(self, subject: str, key: ec.EllipticCurvePrivateKey, days: float,
              extension: x509.ExtensionType, starts_in_days: Optional[float] = None) -> Identity:
        now = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0)
        expiry = now + datetime.timedelta(days=days)
        start = now + datetime.timedelta(
            days=min(0, days) - 1 if starts_in_days is None else starts_in_days)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(_subject(subject))
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(start)
            .not_valid_after(expiry)
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        return Identity(
            certificate.public_bytes(pem).decode(), secret.decode(), int(expiry.timestamp()))


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def kubeconfig(authority: Optional[Authority], user: Mapping[str, object],
               **cluster: str) -> str:
    """A kubeconfig's text. Keywords are further cluster fields, with _ for -."""
    fields = {"server": "https://127.0.0.1:6443"}
    if authority:
        fields["certificate-authority-data"] = encode(authority.certificate)
    fields.update({key.replace("_", "-"): value for key, value in cluster.items()})
    return json.dumps({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "contexts": [{"name": "default", "context": {"cluster": "cluster", "user": "user"}}],
        "clusters": [{"name": "cluster", "cluster": fields}],
        "users": [{"name": "user", "user": user}],
    }, indent=1)


def replace_file(path: Path, content: Union[str, bytes]) -> Path:
    """Writes by rename, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.new")
    temporary.write_bytes(content.encode() if isinstance(content, str) else content)
    os.replace(temporary, path)
    return path
