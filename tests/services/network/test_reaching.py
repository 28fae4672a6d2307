"""Reaching the aggregator with other tools' CAs, and through a proxy."""

import os
import select
import socket
import threading
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fedxai_security.identity import pki
from fedxai_security.identity.roster import Identity
from fedxai_services.config import CallerConfig, load
from fedxai_services.network.proxy import connect, proxy_for
from fedxai_services.simulation.local import FEDERATION, LocalFederation
from tests.services.federations import aggregator_thread, eventually

HOST = "hub.example.org"


def foreign_ca(key):
    """Its key identifier is not the SHA-1 of its key, and it may vouch for one domain alone."""
    name, now = x509.Name.from_rfc4514_string("CN=Company CA"), datetime.now(UTC)
    dates = now - timedelta(1), now + timedelta(365)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
        .add_extension(x509.BasicConstraints(True, None), True)
        .add_extension(x509.SubjectKeyIdentifier(bytes(range(20))), False)
        .add_extension(x509.NameConstraints([x509.DNSName("example.org")], None), True)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return pki.Pair(certificate.public_bytes(Encoding.PEM), secret)


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_another_tools_ca_gives_certificates_that_connect(tmp_path, kind):
    key = rsa.generate_private_key(65537, 2048) if kind == "rsa" else None
    ca, federation = (
        foreign_ca(key or ec.generate_private_key(ec.SECP384R1())),
        LocalFederation(tmp_path, {}),
    )
    (tmp_path / "ca.crt").write_bytes(ca.public)
    for role, hosts in ("aggregator", [HOST]), ("operator", []):
        pair = pki.issue(ca, Identity(FEDERATION, role, role), hosts)
        (tmp_path / f"{role}.crt").write_bytes(pair.public)
        (tmp_path / f"{role}.key").write_bytes(pair.key)
        extensions = x509.load_pem_x509_certificate(pair.public).extensions
        assert len(extensions.get_extension_for_class(x509.ExtendedKeyUsage).value) == 2
    config = federation.config("operator")
    config.write_text(f"{config.read_text()}serverName: {HOST}\n")
    with aggregator_thread(federation) as aggregator:
        eventually(lambda: aggregator.listening)
        with federation.remote() as remote:
            assert remote.describe().federation == FEDERATION


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch


class Tunnel(BaseHTTPRequestHandler):
    """It joins every caller to the test's aggregator, whichever host is asked for."""

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(self.server.target) as far:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: far, far: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *_):
        pass


def test_grpc_and_a_plain_connection_take_the_proxy_named_in_capitals(tmp_path, environment):
    federation = LocalFederation(tmp_path, {})
    config = federation.config("operator")
    text = config.read_text().replace(federation.address, "hub.invalid:8443")
    config.write_text(f"{text}serverName: localhost\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.asked, proxy.target = [], tuple(federation.address.split(":"))
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        environment.setenv("HTTPS_PROXY", f"http://me:secret@127.0.0.1:{proxy.server_port}")
        with aggregator_thread(federation) as aggregator:
            eventually(lambda: aggregator.listening)
            with federation.remote() as remote:
                remote.describe()
            connect(load(config, CallerConfig), 30).close()
        proxy.shutdown()
    assert proxy.asked == [("hub.invalid:8443", f"Basic {b64encode(b'me:secret').decode()}")] * 2


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("hub.org", True), ("a.inside", False), ("10.1.2.3", False), ("localhost", False)],
)
def test_exempt_hosts_are_dialled_directly(environment, host, proxied):
    environment.setenv("https_proxy", "proxy:3128")
    environment.setenv("NO_PROXY", ".inside, 10.0.0.0/8")
    config = CallerConfig(certificate=Path(), key=Path(), roster=Path(), aggregator=f"{host}:1")
    assert proxy_for(config) == ("http://proxy:3128" if proxied else None)
