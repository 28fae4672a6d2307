import hashlib
import hmac

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from fedxai_security.secure_sum.masks import Party, mask, pairing

A, B, C = Party("a", b"A" * 32), Party("b", b"B" * 32), Party("c", b"C" * 32)
SECRET, VIEW = bytes(range(32)), bytes(range(32, 64))


def pad(own=A, peer=B, secret=SECRET, view=VIEW, size=4):
    words = np.zeros(size, np.uint64)
    mask(words, [pairing(own, peer, secret)], view)
    return words.tobytes()


def flipped(data, bit):
    return (int.from_bytes(data) ^ (1 << bit)).to_bytes(len(data))


def test_the_stream_is_aes_ctr_under_hkdf_and_runs_on_across_tiles():
    label = b"fedxai/1/mask\0a\0" + A.key + b"b\0" + B.key
    key = hmac.digest(hmac.digest(VIEW, SECRET, "sha256"), label + b"\1", "sha256")
    counters = b"".join(number.to_bytes(16) for number in range(100_000))
    assert pad(size=200_000) == Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(
        counters
    )


def test_known_answer():
    assert (
        hashlib.sha256(pad(size=1000)).hexdigest()
        == "80e4cd70a93e5137c8542d45fe1b7e8ba3edfcce33bc1fd2693828f3882d8792"
    )


def test_every_bit_of_the_secret_the_view_and_both_keys_changes_the_mask():
    pads = {pad()}
    for bit in range(256):
        pads.add(pad(secret=flipped(SECRET, bit)))
        pads.add(pad(view=flipped(VIEW, bit)))
        pads.add(pad(own=Party("a", flipped(A.key, bit))))
        pads.add(pad(peer=Party("b", flipped(B.key, bit))))
    assert len(pads) == 1 + 4 * 256


def test_a_copy_of_a_key_under_another_name_does_not_cancel_a_victims_mask():
    words = np.zeros(64, np.uint64)
    original, copy = Party("a", A.key), Party("c", A.key)
    victim = Party("b", b"0" * 32)
    mask(words, [pairing(victim, original, SECRET), pairing(victim, copy, SECRET)], VIEW)
    assert words.all()


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
@given(size=st.integers(1, 70_000), seed=st.integers(0, 99))
def test_masks_cancel_in_the_sum(dtype, size, seed):
    values = np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, (3, size), dtype)
    masked = values.copy()
    for own, words in zip((A, B, C), masked, strict=True):
        mask(words, [pairing(own, peer, SECRET) for peer in (A, B, C) if peer != own], VIEW)
    assert (masked != values).mean() > 0.99
    assert (masked.sum(axis=0, dtype=dtype) == values.sum(axis=0, dtype=dtype)).all()


def test_secrets_stay_out_of_repr():
    assert repr(SECRET) not in repr(pairing(A, B, SECRET))
