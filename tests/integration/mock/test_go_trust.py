"""apilb trusts what Go's TLS trusts."""

import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from harness.clients import streams_to
from harness.cluster import NODE
from harness.pki import Identity, replace_file
from harness.wait import holds, wait_for

PEM = serialization.Encoding.PEM


class Certificate:
    """With no issuer it is a CA. Every one that is not a leaf is named "kubernetes"."""

    def __init__(self, issuer=None, *extensions, key=None, days=1, name="kubernetes"):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=days)
        builder = (x509.CertificateBuilder().subject_name(self.name)
                   .issuer_name((issuer or self).name).public_key(self.key.public_key())
                   .serial_number(x509.random_serial_number())
                   .not_valid_before(end - datetime.timedelta(days=9)).not_valid_after(end))
        for extension in extensions or [x509.BasicConstraints(True, None)]:
            builder = builder.add_extension(extension, critical=False)
        self.pem = builder.sign((issuer or self).key, hashes.SHA256()).public_bytes(PEM).decode()

    def leaf(self, *extensions, chain="", name="kube-apiserver", **options):
        made = Certificate(self, x509.SubjectAlternativeName([x509.DNSName("kubernetes")]),
                           *extensions, name=name, **options)
        key = made.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8,
                                     serialization.NoEncryption())
        return Identity(made.pem + chain, key.decode(), 0)


def marked(identifier):
    return x509.BasicConstraints(True, None), x509.SubjectKeyIdentifier(identifier)


def issued_by(identifier):
    return x509.AuthorityKeyIdentifier(identifier, None, None)


def usage(**bits):
    names = """digital_signature content_commitment key_encipherment data_encipherment key_agreement
        key_cert_sign crl_sign encipher_only decipher_only""".split()
    return x509.KeyUsage(**{**dict.fromkeys(names, False), **bits})


def trusted_by_go():
    """Each case is a CA bundle and the identities of servers."""
    old, new = Certificate(), Certificate(None, *marked(b"new"))
    both = [old.leaf(), new.leaf(issued_by(b"new")), new.leaf()]
    middle = Certificate(old, name="intermediate")
    weak = Certificate(key=rsa.generate_private_key(65537, 1024))
    damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    return {
        "two-of-one-name": (old.pem + new.pem, both),
        "two-of-one-name-reversed": (new.pem + old.pem, both),
        "expired-beside-renewed": (Certificate(key=old.key, days=-1).pem + old.pem, [old.leaf()]),
        "reissued-with-another-key-id": (new.pem, [new.leaf(issued_by(b"earlier"))]),
        "intermediate": (new.pem + old.pem, [middle.leaf(chain=middle.pem)]),
        "leaf-named-like-its-ca": (old.pem, [old.leaf(name="kubernetes")]),
        "any-extended-key-usage": (old.pem, [old.leaf(
            x509.ExtendedKeyUsage([x509.ObjectIdentifier("2.5.29.37.0")]))]),
        "odd-key-usage": (old.pem, [old.leaf(usage(data_encipherment=True))]),
        "rsa-1024-ca": (weak.pem, [weak.leaf()]),
        "damaged-entry-in-the-bundle": (damaged + old.pem, [old.leaf()]),
    }


def refused_by_go():
    ca, twin = Certificate(), Certificate()
    expired = Certificate(days=-1)
    no_ca = Certificate(ca, x509.BasicConstraints(False, None), name="node")
    return {
        "same-name-other-key": (ca.pem, [twin.leaf(), twin.leaf(chain=twin.pem),
                                         twin.leaf(name="kubernetes")]),
        "expired-ca": (expired.pem + ca.pem, [expired.leaf()]),
        "expired-leaf": (ca.pem, [ca.leaf(days=-1), ca.leaf(days=-1, name="kubernetes")]),
        "issued-by-a-leaf": (ca.pem, [no_ca.leaf(chain=no_ca.pem)]),
        "client-certificate": (ca.pem, [ca.leaf(
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))]),
    }


TRUSTED, REFUSED = trusted_by_go(), refused_by_go()


@pytest.mark.parametrize("case", [*TRUSTED, *REFUSED])
def test_verdict_on_a_certificate_is_gos(cluster, apilb, tmp_path, case):
    bundle, identities = {**TRUSTED, **REFUSED}[case]
    servers = cluster.up(len(identities))
    for server, identity in zip(servers, identities):
        server.present(identity, cluster.ca)
    apilb.start(server=servers, ca_file=replace_file(tmp_path / "ca.crt", bundle))
    apilb.wait_state("ready" if case in TRUSTED else "untrusted", *servers)
    users = {request.user for server in servers for request in server.requests}
    assert NODE in users if case in TRUSTED else users <= {None}


@pytest.mark.parametrize("alert", [40, 70, 71], ids=["no-shared-group", "version", "security"])
def test_handshake_that_only_apilb_cannot_make_drains_nothing(cluster, apilb, alert):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], drain_timeout="100ms", discovery="off")
    stream, = streams_to(a)

    def refuse(connection):
        connection.recv(65536)
        connection.sendall(bytes([21, 3, 3, 0, 2, 2, alert]))

    a.serve = refuse
    assert apilb.reload()  # which makes the probes reconnect
    wait_for(lambda: "TLS" in apilb.server(a)["reason"])
    holds(lambda: stream.is_open and apilb.server(a)["usable"], 4)
    assert apilb.server(a)["state"] == "unknown"
