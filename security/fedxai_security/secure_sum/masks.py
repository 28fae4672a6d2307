"""Pairwise masks. Each pair of clients shares a stream that one adds and the other subtracts.

    pair's key   = HKDF-SHA256(ML-KEM secret || X25519 secret, info = both parties and ciphertext)
    stream's key = HMAC-SHA256(pair's key, the view's digest)
    stream       = AES-256 in counter mode, with each tile's number as its nonce

The stream is the AES-GCM encryption of zeros with the tag left off. That is counter mode (NIST SP
800-38D, section 7.1), and OpenSSL's GCM is about twice as fast as its plain counter mode.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Words = NDArray[np.unsignedinteger]

# A tile of the vector and one of the stream stay in the cache while every pair takes its turn.
_TILE_BYTES = 2**17
_TAG_BYTES = 16
_ZEROS = memoryview(bytes(_TILE_BYTES))


class Party(NamedTuple):
    name: str
    key: bytes
    kem_key: bytes

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.name.encode() + b"\0" + self.key + self.kem_key).digest()


class Pairing(NamedTuple):
    """What a client shares with one peer. `keyed` is an HMAC under the pair's key, to be copied."""

    keyed: hmac.HMAC
    adds: bool


def pairing(
    own: Party, peer: Party, secret: bytes, kem_secret: bytes, ciphertext: bytes
) -> Pairing:
    """`secret` is from X25519, and `kem_secret` is what the ML-KEM `ciphertext` carries.

    Without the names in the label, a peer that passed off a copy of another's key as its own
    would give its victim the same stream twice, once added and once subtracted.
    """
    parties = b"".join(party.digest for party in sorted([own, peer]))
    label = b"fedxai/2/mask\0" + parties + hashlib.sha256(ciphertext).digest()
    key = HKDF(hashes.SHA256(), 32, salt=None, info=label).derive(kem_secret + secret)
    return Pairing(hmac.HMAC(key, hashes.SHA256()), own.name < peer.name)


def _stream(pair: Pairing, view_digest: bytes) -> AESGCM:
    keyed = pair.keyed.copy()
    keyed.update(view_digest)
    return AESGCM(keyed.finalize())


def mask(words: Words, pairs: Sequence[Pairing], view_digest: bytes) -> None:
    """Masks in place, modulo the word size."""
    streams = [(_stream(pair, view_digest), np.add if pair.adds else np.subtract) for pair in pairs]
    buffer = memoryview(bytearray(min(words.nbytes, _TILE_BYTES) + _TAG_BYTES))
    step = _TILE_BYTES // words.itemsize
    for number, start in enumerate(range(0, len(words), step)):
        tile, nonce = words[start : start + step], number.to_bytes(12)
        zeros, output = _ZEROS[: tile.nbytes], buffer[: tile.nbytes + _TAG_BYTES]
        pad = np.frombuffer(buffer, words.dtype, len(tile))
        for stream, combine in streams:
            stream.encrypt_into(nonce, zeros, None, output)
            combine(tile, pad, tile)
