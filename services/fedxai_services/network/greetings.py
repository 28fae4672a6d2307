"""What is said when a client's stream begins, and when the client ends it."""

from cryptography import x509
from cryptography.hazmat.primitives import hashes

# All that a client may say of why it leaves. No row can change which one it is.
FAREWELLS = {
    "stopping": "its owner stopped it",
    "renewing": "it is renewing its certificate or its keys",
    "data": "its data source cannot be used; its own log says why",
}


def welcome_for(nonce: bytes, certificate: x509.Certificate) -> bytes:
    """What the aggregator signs. It names the `certificate` that the caller's TLS showed, so one
    member cannot fetch a welcome and pass it on to another."""
    return nonce + certificate.fingerprint(hashes.SHA256())
