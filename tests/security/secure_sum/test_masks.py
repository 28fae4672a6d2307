import hashlib
import hmac

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from fedxai_security.secure_sum.masks import Party, mask, pairing

A, B, C = (Party(name, name.upper().encode() * 32, name.encode() * 1184) for name in "abc")
SECRET, VIEW = bytes(range(32)), bytes(range(32, 64))
KEM = bytes(range(64, 96)), bytes(range(64)) * 17  # its secret, and its ciphertext


def pad(own=A, peer=B, secret=SECRET, view=VIEW, size=4, kem=KEM):
    words = np.zeros(size, np.uint64)
    mask(words, [pairing(own, peer, secret, *kem)], view)
    return words.tobytes()


def flipped(data, bit):
    return (int.from_bytes(data) ^ (1 << bit)).to_bytes(len(data))


def test_the_stream_is_aes_ctr_under_hkdf_and_runs_on_across_tiles():
    parts = b"a\0" + A.key + A.kem_key, b"b\0" + B.key + B.kem_key, KEM[1]
    label = b"fedxai/2/mask\0" + b"".join(hashlib.sha256(part).digest() for part in parts)
    pair = hmac.digest(hmac.digest(bytes(32), KEM[0] + SECRET, "sha256"), label + b"\1", "sha256")
    key = hmac.digest(pair, VIEW, "sha256")
    blocks = (divmod(number, 2**13) for number in range(100_000))
    counters = b"".join(tile.to_bytes(12) + (2 + block).to_bytes(4) for tile, block in blocks)
    assert pad(size=200_000) == Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(
        counters
    )


def test_known_answer():
    assert (
        hashlib.sha256(pad(size=1000)).hexdigest()
        == "e0600e682cf77ef150d1f5aedc591dd1a5c708b766087b700db7e1364d3e78bb"
    )


def test_every_bit_of_both_secrets_the_view_and_the_keys_changes_the_mask():
    pads = {pad()}
    for bit in range(256):
        pads.add(pad(secret=flipped(SECRET, bit)))
        pads.add(pad(view=flipped(VIEW, bit)))
        pads.add(pad(own=A._replace(key=flipped(A.key, bit))))
        pads.add(pad(peer=B._replace(key=flipped(B.key, bit))))
        pads.add(pad(peer=B._replace(kem_key=flipped(B.kem_key, 37 * bit))))
        pads.add(pad(kem=(flipped(KEM[0], bit), KEM[1])))
        pads.add(pad(kem=(KEM[0], flipped(KEM[1], 34 * bit))))
    assert len(pads) == 1 + 7 * 256


def test_a_copy_of_a_key_under_another_name_does_not_cancel_a_victims_mask():
    words = np.zeros(64, np.uint64)
    original, copy = A, A._replace(name="c")
    victim = B
    mask(
        words, [pairing(victim, original, SECRET, *KEM), pairing(victim, copy, SECRET, *KEM)], VIEW
    )
    assert words.all()


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
@given(size=st.integers(1, 70_000), seed=st.integers(0, 99))
def test_masks_cancel_in_the_sum(dtype, size, seed):
    values = np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, (3, size), dtype)
    masked = values.copy()
    for own, words in zip((A, B, C), masked, strict=True):
        mask(words, [pairing(own, peer, SECRET, *KEM) for peer in (A, B, C) if peer != own], VIEW)
    assert (masked != values).mean() > 0.99
    assert (masked.sum(axis=0, dtype=dtype) == values.sum(axis=0, dtype=dtype)).all()


def test_secrets_stay_out_of_repr():
    assert "b'" not in repr(pairing(A, B, SECRET, *KEM))
