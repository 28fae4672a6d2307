"""Key agreement: how the clients of a cohort come to share a secret with each other."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedxai_core import limits
from fedxai_core.codec import Value, digest, pack, unpack
from fedxai_core.errors import FedxaiError, require
from fedxai_security.identity.roster import Credentials, Roster, Signed
from fedxai_security.secure_sum.masks import Pairing, Party, pairing

KEY_SECONDS = 24 * 3600


class MaskKey(Value, frozen=True):
    """The body of a signed key."""

    federation: str
    name: str
    key: bytes
    expires: float


def verify_key(signed: Signed, roster: Roster, now: float) -> tuple[Party, float]:
    """The client that signed this key, and until when that holds."""
    (federation, _, name), until = roster.verify(signed, "key", "client", now)
    body = unpack(signed.body, MaskKey, f"the key of {name!r}")
    require(
        (body.federation, body.name) == (federation, name), f"{name!r} signed another's key record"
    )
    require(now < body.expires, f"the key of {name!r} has expired: check the clocks")
    require(len(body.key) == 32, f"the key of {name!r} is not an X25519 key")
    return Party(name, body.key), min(until, body.expires)


@dataclass(frozen=True)
class Cohort:
    """A cohort as one client has verified it, good for `roster` and `until` that time."""

    data: bytes
    digest: bytes
    names: tuple[str, ...]
    pairs: tuple[Pairing, ...]
    roster: Roster
    until: float


class KeyRing:
    """A process's X25519 key. It is never stored, so a restart cannot reuse a mask."""

    def __init__(self, name: str) -> None:
        self._key = X25519PrivateKey.generate()
        self.party = Party(name, self._key.public_key().public_bytes_raw())

    def announce(self, credentials: Credentials, now: float) -> Signed:
        federation, _, name = credentials.identity
        body = MaskKey(federation, name, self.party.key, now + KEY_SECONDS)
        return credentials.sign("key", pack(body))

    def agree(self, data: bytes, roster: Roster, now: float) -> Cohort:
        """Verifies a cohort, a packed list of signed keys, and agrees a secret with each peer."""
        keys = unpack(data, list[Signed], "the cohort")
        limits.check(len(keys), limits.CLIENTS, "clients")
        verified = [verify_key(signed, roster, now) for signed in keys]
        parties = [party for party, _ in verified]
        names = [party.name for party in parties]
        require(names == sorted(set(names)), "a cohort must be sorted, and name each client once")
        require(self.party in parties, "the cohort does not hold this client's live key")
        require(len({party.key for party in parties}) == len(parties), "two clients show one key")
        pairs = tuple(self._pair(peer) for peer in parties if peer != self.party)
        until = min(until for _, until in verified)
        return Cohort(data, digest(data), tuple(names), pairs, roster, until)

    def _pair(self, peer: Party) -> Pairing:
        try:
            secret = self._key.exchange(X25519PublicKey.from_public_bytes(peer.key))
        except ValueError:
            raise FedxaiError(f"the key of {peer.name!r} would give a known secret") from None
        return pairing(self.party, peer, secret)
