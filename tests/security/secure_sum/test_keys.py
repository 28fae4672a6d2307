"""Masks need the ML-KEM secret too, and its ciphertext cannot be swapped, replayed or stripped."""

import hashlib

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from msgspec.structs import replace

from fedxai_core.codec import digest, pack, unpack
from fedxai_core.queries.count import Count
from fedxai_security.identity.roster import Signed
from fedxai_security.policy import Refusal
from fedxai_security.secure_sum import keys
from fedxai_security.secure_sum.keys import Capsule, KeyRing
from fedxai_security.secure_sum.masks import mask
from fedxai_security.secure_sum.views import View
from tests.security.harness import EXACT


@pytest.fixture
def group(make_group):
    group = make_group(3)
    group.open(EXACT)
    return group


def capsules(group):
    """By sender and then by receiver. Each member is told the cohort, and given nothing yet."""
    cohort = pack([member.key for member in group.members])
    return [member.gate.cohort(cohort, member.credentials) for member in group.members]


def resigned(member, data, **changes):
    capsule = unpack(unpack(data, Signed, "").body, Capsule, "")
    return pack(member.credentials.sign("capsule", pack(replace(capsule, **changes))))


def test_known_answer_from_fixed_keys_and_a_fixed_ciphertext(group, monkeypatch):
    """Decapsulation is deterministic for any ciphertext, so this one pins the whole derivation."""
    first, second, _ = group.members
    rings = []
    for member, seed in ((first, 1), (second, 2)):
        x25519 = X25519PrivateKey.from_private_bytes(bytes([seed]) * 32)
        kem = MLKEM768PrivateKey.from_seed_bytes(bytes([seed]) * 64)
        monkeypatch.setattr(keys.X25519PrivateKey, "generate", lambda key=x25519: key)
        monkeypatch.setattr(keys.MLKEM768PrivateKey, "generate", lambda key=kem: key)
        rings.append(KeyRing(member.name))
    signed = [
        r.announce(m.credentials, group.now) for r, m in zip(rings, (first, second), strict=True)
    ]
    cohort = rings[1].verify(pack(signed), group.roster, group.now)
    capsule = Capsule(rings[0].party.digest, rings[1].party.digest, bytes(range(64)) * 17)
    rings[1].decapsulate(
        cohort, [pack(first.credentials.sign("capsule", pack(capsule)))], group.now
    )
    words = np.zeros(100, np.uint64)
    mask(words, rings[1].pairs(cohort), bytes(32))
    assert (
        hashlib.sha256(words).hexdigest()
        == "186e58fe696ea9cb2efb6f80307db40d5368ff14cdf95edfbb15e1d2010bf81e"
    )


def test_without_the_ciphertext_nothing_is_answered(group):
    capsules(group)
    last, cohort = group.members[2], pack([member.key for member in group.members])
    with pytest.raises(Refusal, match="every lower name must send"):
        last.gate.receive([])
    terms, query = digest(pack(group.terms)), pack(Count())
    view = View(terms=terms, round=1, query=digest(query), cohort=digest(cohort))
    with pytest.raises(Refusal, match="shares no ML-KEM secret with 'c000'"):
        last.gate.answer(pack(view), query)


def test_a_swapped_ciphertext_is_refused(group):
    (to_second, to_third), (from_second,), _ = capsules(group)
    first, second, third = group.members
    own = MLKEM768PublicKey.from_public_bytes(third.gate.keys.party.kem_key).encapsulate()[1]
    signed = unpack(to_third, Signed, "")
    body = replace(unpack(signed.body, Capsule, ""), ciphertext=own)
    for false, message in [
        (to_second, "made for another client"),
        (from_second, "was signed by 'c001'"),
        (resigned(second, to_third), "was signed by 'c001'"),
        (pack(replace(signed, body=pack(body))), "forged"),
        (resigned(first, to_third, ciphertext=b""), "wrong length"),
        (pack(first.credentials.sign("key", signed.body)), "forged"),
    ]:
        with pytest.raises(Refusal, match=message):
            third.gate.receive([false, from_second])


@pytest.mark.parametrize("restarted", [0, 1])
def test_a_ciphertext_from_before_either_side_restarted_is_refused(group, restarted):
    old = capsules(group)[0][0]
    group.members[restarted].restart()
    group.members[restarted].gate.open(pack(group.terms))
    capsules(group)
    with pytest.raises(Refusal, match="other keys"):
        group.members[1].gate.receive([old])


def test_a_pair_agrees_one_secret_however_often_it_is_introduced(group):
    first, second, _ = group.members
    assert group.sum(Count()).values[0].item() == 330
    again = capsules(group)[0][0]
    second.gate.receive([again])
    assert group.sum(Count()).values[0].item() == 330
    with pytest.raises(Refusal, match="not its first one"):
        second.gate.receive([resigned(first, again, ciphertext=bytes(1088))])
