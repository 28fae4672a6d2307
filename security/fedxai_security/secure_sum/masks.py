"""Pairwise masks. Each pair of clients shares a stream that one adds and the other subtracts."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

Words = NDArray[np.unsignedinteger]

# A tile of the vector and one of the stream stay in the cache while every pair takes its turn.
_TILE_BYTES = 2**17
_ZEROS = memoryview(bytes(_TILE_BYTES))
# Each key is used for one view only, so the counter can start at zero.
_COUNTER = modes.CTR(bytes(16))


class Party(NamedTuple):
    name: str
    key: bytes
    kem_key: bytes

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.name.encode() + b"\0" + self.key + self.kem_key).digest()


class Pairing(NamedTuple):
    """What a client shares with one peer."""

    secret: bytes
    label: bytes
    adds: bool

    def __repr__(self) -> str:
        return f"Pairing(label={self.label!r})"


def pairing(
    own: Party, peer: Party, secret: bytes, kem_secret: bytes, ciphertext: bytes
) -> Pairing:
    """`secret` is from X25519, and `kem_secret` is what the ML-KEM `ciphertext` carries.

    Without the names in the label, a peer that passed off a copy of another's key as its own
    would give its victim the same stream twice, once added and once subtracted.
    """
    parties = b"".join(party.digest for party in sorted([own, peer]))
    label = b"fedxai/2/mask\0" + parties + hashlib.sha256(ciphertext).digest()
    return Pairing(kem_secret + secret, label, own.name < peer.name)


def _stream(pair: Pairing, view_digest: bytes) -> CipherContext:
    key = HKDF(hashes.SHA256(), 32, salt=view_digest, info=pair.label).derive(pair.secret)
    return Cipher(algorithms.AES(key), _COUNTER).encryptor()


def mask(words: Words, pairs: Sequence[Pairing], view_digest: bytes) -> None:
    """Masks in place, modulo the word size."""
    streams = [(_stream(pair, view_digest), np.add if pair.adds else np.subtract) for pair in pairs]
    buffer = bytearray(min(words.nbytes, _TILE_BYTES) + 16)
    step = _TILE_BYTES // words.itemsize
    for start in range(0, len(words), step):
        tile = words[start : start + step]
        zeros, pad = _ZEROS[: tile.nbytes], np.frombuffer(buffer, words.dtype, len(tile))
        for stream, combine in streams:
            stream.update_into(zeros, buffer)
            combine(tile, pad, out=tile)
