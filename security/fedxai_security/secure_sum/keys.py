"""Key agreement: how the clients of a cohort come to share a secret with each other.

Each pair has two secrets, from X25519 and from ML-KEM-768 (FIPS 203), and its masks need both. So
answers that are recorded today stay masked if X25519 is broken later. The lower name of a pair
sends the ML-KEM ciphertext, in a signed capsule that the aggregator relays.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedxai_core import limits
from fedxai_core.codec import Value, digest, pack, unpack
from fedxai_core.errors import FedxaiError, require
from fedxai_security.identity.roster import Credentials, Roster, Signed, check_signature
from fedxai_security.secure_sum.masks import Pairing, Party, pairing

KEY_SECONDS = 24 * 3600


class MaskKey(Value, frozen=True):
    """The body of a signed key: an X25519 `key`, and an ML-KEM encapsulation key."""

    federation: str
    name: str
    key: bytes
    kem_key: bytes
    expires: float


class Capsule(Value, frozen=True):
    """The body of a signed ciphertext. `sender` and `receiver` are `Party.digest`s, which cover
    the name and both live keys."""

    sender: bytes
    receiver: bytes
    ciphertext: bytes


def verify_key(signed: Signed, roster: Roster, now: float) -> tuple[Party, float]:
    """The client that signed this key, and until when that holds."""
    (federation, _, name), until = roster.verify(signed, "key", "client", now)
    body = unpack(signed.body, MaskKey, f"the key of {name!r}")
    require(
        (body.federation, body.name) == (federation, name), f"{name!r} signed another's key record"
    )
    require(now < body.expires, f"the key of {name!r} has expired: check the clocks")
    require(len(body.key) == 32, f"the key of {name!r} is not an X25519 key")
    require(len(body.kem_key) == 1184, f"the key of {name!r} lacks an ML-KEM-768 key")
    return Party(name, body.key, body.kem_key), min(until, body.expires)


@dataclass(frozen=True)
class Cohort:
    """A cohort as one client has verified it, good for `roster` and `until` that time."""

    data: bytes
    digest: bytes
    parties: tuple[Party, ...]
    names: tuple[str, ...]
    certificates: tuple[bytes, ...]
    roster: Roster
    until: float


class _Agreed(NamedTuple):
    peer: Party
    ciphertext: bytes
    pairing: Pairing


class KeyRing:
    """A process's private keys. They are never stored, so a restart cannot reuse a mask."""

    def __init__(self, name: str) -> None:
        self._key, self._kem_key = X25519PrivateKey.generate(), MLKEM768PrivateKey.generate()
        public = (key.public_key().public_bytes_raw() for key in (self._key, self._kem_key))
        self.party = Party(name, *public)
        self._agreed: dict[str, _Agreed] = {}

    def announce(self, credentials: Credentials, now: float) -> Signed:
        federation, _, name = credentials.identity
        body = MaskKey(federation, name, self.party.key, self.party.kem_key, now + KEY_SECONDS)
        return credentials.sign("key", pack(body))

    def verify(self, data: bytes, roster: Roster, now: float) -> Cohort:
        """Verifies a cohort, which is a packed list of signed keys."""
        keys = unpack(data, list[Signed], "the cohort")
        limits.check(len(keys), limits.CLIENTS, "clients")
        verified = [verify_key(signed, roster, now) for signed in keys]
        parties = tuple(party for party, _ in verified)
        names = [party.name for party in parties]
        require(names == sorted(set(names)), "a cohort must be sorted, and name each client once")
        require(self.party in parties, "the cohort does not hold this client's live key")
        require(len({party.key for party in parties}) == len(parties), "two clients show one key")
        until = min(until for _, until in verified)
        certificates = tuple(signed.certificate for signed in keys)
        return Cohort(data, digest(data), parties, tuple(names), certificates, roster, until)

    def _known(self, peer: Party) -> _Agreed | None:
        agreed = self._agreed.get(peer.name)
        return agreed if agreed and agreed.peer == peer else None

    def _agree(self, peer: Party, kem_secret: bytes, ciphertext: bytes) -> _Agreed:
        try:
            secret = self._key.exchange(X25519PublicKey.from_public_bytes(peer.key))
        except ValueError:
            raise FedxaiError(f"the key of {peer.name!r} would give a known secret") from None
        pair = pairing(self.party, peer, secret, kem_secret, ciphertext)
        agreed = self._agreed[peer.name] = _Agreed(peer, ciphertext, pair)
        return agreed

    def encapsulate(self, cohort: Cohort, credentials: Credentials) -> list[bytes]:
        """A signed capsule for each higher name, in order. A peer's secret is made only once."""
        capsules, own = [], self.party.digest
        for peer in cohort.parties[cohort.parties.index(self.party) + 1 :]:
            if not (agreed := self._known(peer)):
                try:
                    made = MLKEM768PublicKey.from_public_bytes(peer.kem_key).encapsulate()
                except ValueError:
                    raise FedxaiError(f"the ML-KEM key of {peer.name!r} is not valid") from None
                agreed = self._agree(peer, *made)
            capsule = Capsule(own, peer.digest, agreed.ciphertext)
            capsules.append(pack(credentials.sign("capsule", pack(capsule))))
        return capsules

    def decapsulate(self, cohort: Cohort, capsules: Sequence[bytes], now: float) -> None:
        """Takes one signed capsule from each lower name, in order."""
        lower, own = cohort.parties[: cohort.parties.index(self.party)], self.party.digest
        require(len(capsules) == len(lower), "every lower name must send an ML-KEM ciphertext")
        for peer, vouched, data in zip(lower, cohort.certificates, capsules, strict=False):
            what = f"the ML-KEM ciphertext of {peer.name!r}"
            signed = unpack(data, Signed, what)
            certificate = check_signature(signed, "capsule")
            if signed.certificate != vouched:  # it may have been renewed since the key was signed
                signer = cohort.roster.identify(certificate, ["client"], now).identity
                require(signer.name == peer.name, f"{what} was signed by {signer.name!r}")
            capsule = unpack(signed.body, Capsule, what)
            bound = (capsule.sender, capsule.receiver) == (peer.digest, own)
            require(bound, f"{what} was made for another client or other keys")
            require(len(capsule.ciphertext) == 1088, f"{what} has the wrong length")
            if known := self._known(peer):
                require(known.ciphertext == capsule.ciphertext, f"{what} is not its first one")
            else:
                self._agree(peer, self._kem_key.decapsulate(capsule.ciphertext), capsule.ciphertext)

    def pairs(self, cohort: Cohort) -> list[Pairing]:
        """What this client shares with each peer. There is no fallback to X25519 alone."""
        pairs = []
        for peer in cohort.parties:
            if peer != self.party:
                if not (agreed := self._known(peer)):
                    raise FedxaiError(f"it shares no ML-KEM secret with {peer.name!r}")
                pairs.append(agreed.pairing)
        return pairs
