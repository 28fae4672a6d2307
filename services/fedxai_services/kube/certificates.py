"""Keeps a release's CA and its members' certificates in Secrets. Running it again is harmless."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509

from fedxai_core.errors import FedxaiError, require
from fedxai_security.identity import pki
from fedxai_security.identity.roster import Credentials, Identity, IdentityError, Roster
from fedxai_services.kube.api import Namespace, Object, kept
from fedxai_services.logs import log

# Renewing with a third of its life to go leaves weeks to notice a CronJob that fails.
_RENEW_WITH = 1 / 3


def _files(secret: Object | None) -> dict[str, bytes]:
    return {name: b64decode(text) for name, text in (secret or {}).get("data", {}).items()}


def _secret(release: str, pair: pki.Pair, ca: pki.Pair) -> Object:
    files = {"tls.crt": pair.public, "tls.key": pair.key, "ca.crt": ca.public}
    data = {name: b64encode(content).decode() for name, content in files.items()}
    return {"metadata": kept(release), "type": "kubernetes.io/tls", "data": data}


def _ca(namespace: Namespace, release: str) -> pki.Pair:
    """A CA that is there, whoever put it there, is never replaced: other rosters pin it."""
    name = f"{release}-ca"
    if found := namespace.secret(name):
        files = _files(found)
        return pki.Pair(files.get("tls.crt", b""), files.get("tls.key", b""))
    ca = pki.new_ca()
    # Immutable, so that of two runs at once the second fails.
    namespace.apply_secret(name, _secret(release, ca, ca) | {"immutable": True})
    log.info("CA made", secret=name)
    return ca


def _canonical(host: str) -> str:
    try:
        return str(ip_address(host))
    except ValueError:
        return host


def _lasts(
    files: Mapping[str, bytes], roster: Roster, identity: Identity, hosts: Sequence[str], end: float
) -> bool:
    try:
        own = Credentials(files.get("tls.crt", b""), files.get("tls.key", b""))
        vouched = roster.identify(own.certificate, [identity.role], end)
    except IdentityError:
        return False
    names = own.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    wanted = {str(identity), *map(_canonical, hosts)}
    return vouched.identity == identity and {str(name.value) for name in names} == wanted


def renew(
    namespace: Namespace,
    release: str,
    members: Mapping[str, Identity],
    hosts: Sequence[str],
    days: float,
) -> None:
    """Fills each Secret of `members` that is missing, is for other names, or expires soon."""
    ca = _ca(namespace, release)
    try:
        authority = x509.load_pem_x509_certificate(ca.public)
    except ValueError:
        raise FedxaiError(f"the Secret {release}-ca needs a CA as tls.crt and tls.key") from None
    end = datetime.now(UTC) + timedelta(days=days * _RENEW_WITH)
    for name, identity in members.items():
        own_hosts = hosts if identity.role == "aggregator" else ()
        roster = Roster(identity.federation, {(identity.role, identity.name): [authority]})
        files = _files(namespace.secret(name))
        if not _lasts(files, roster, identity, own_hosts, end.timestamp()):
            pair = pki.issue(ca, identity, own_hosts, days)
            namespace.apply_secret(name, _secret(release, pair, ca))
            log.info("certificate issued", secret=name, identity=str(identity))
    require(
        authority.not_valid_after_utc > end,
        f"the CA in the Secret {release}-ca expires on {authority.not_valid_after_utc:%F}: "
        "replace it, in every roster too",
    )
