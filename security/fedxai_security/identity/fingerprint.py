"""What members read to each other, to learn that they all hold the same roster.

A coordinator that cheats chooses both of the rosters that it shows, so what it needs is a
collision, which takes 2^(n/2) hashes for n bits. The fingerprint is 200 bits of SHA-256.
"""

from base64 import b32encode
from textwrap import wrap

from cryptography.hazmat.primitives.serialization import Encoding

from fedxai_core.codec import digest, pack
from fedxai_security.identity.roster import Roster

_BYTES = 25


def fingerprint(roster: Roster) -> str:
    """Eight groups of five characters. It covers the federation's name and each member's role,
    name and CAs, whatever their order and however the file is laid out."""
    members = sorted(
        (role, name, sorted({ca.public_bytes(Encoding.DER) for ca in cas}))
        for (role, name), cas in roster.members.items()
    )
    hashed = digest(b"fedxai/1/roster\0" + pack((roster.federation, members)))
    return "-".join(wrap(b32encode(hashed[:_BYTES]).decode().lower(), 5))
