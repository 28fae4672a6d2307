"""One secure sum beside Flower's SecAgg+."""

import subprocess
import time
from collections.abc import Callable
from statistics import median

import numpy as np
from cryptography import x509

from benchmarks.harness import HERE, duration, peer_python, show, table, timed
from fedxai_core.codec import digest, pack, unpack
from fedxai_core.queries.base import Block, SgdQuery
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.identity import pki
from fedxai_security.identity import roster as roster_module
from fedxai_security.identity.roster import Credentials, Identity, Roster
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.keys import KeyRing
from fedxai_security.secure_sum.masks import Pairing, mask
from fedxai_security.secure_sum.views import View
from fedxai_services.aggregator.tally import Tally
from fedxai_services.network.transport import chunks


class Vector(SgdQuery, frozen=True):
    size: int

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, 1, self.size), 8.0),)


def _key_set_up(clients: int) -> Callable[[], dict[str, list[Pairing]]]:
    ca, names = pki.new_ca(), [f"c{number:03}" for number in range(clients)]
    authority = x509.load_pem_x509_certificates(ca.public)
    roster = Roster("bench", {("client", name): authority for name in names})
    members = [Credentials(*pki.issue(ca, Identity("bench", "client", name))) for name in names]

    def agree() -> dict[str, list[Pairing]]:
        rings, now, sent, pairs = [KeyRing(name) for name in names], time.time(), [], {}
        keys = pack([ring.announce(own, now) for ring, own in zip(rings, members, strict=True)])
        for place, (ring, own) in enumerate(zip(rings, members, strict=True)):
            # Clients in processes of their own would not share these.
            for cached in vars(roster_module).values():
                getattr(cached, "cache_clear", list)()
            cohort = ring.verify(keys, roster, now)
            ring.decapsulate(cohort, [next(capsules) for capsules in sent], now)
            sent.append(iter(ring.encapsulate(cohort, own)))
            pairs[names[place]] = ring.pairs(cohort)
        return pairs

    return agree


def _ours(clients: int, size: int) -> tuple[float, float, float]:
    """CPU seconds for the sum and for the keys, and the bytes that a client uploads."""
    agree, query = _key_set_up(clients), Vector(1, size)
    vectors = np.random.default_rng(0).uniform(-1, 1, (clients, size)).astype(np.float32)
    pairs = agree()
    view = View(terms=bytes(32), round=1, query=digest(pack(query)), cohort=bytes(32))

    def add_up() -> tuple[np.ndarray, list[pb.Chunk]]:
        data, layout = pack(view), Layout(query, view, clients)
        tally = Tally(layout)
        for name, vector in zip(pairs, vectors, strict=True):
            words = Layout(query, unpack(data, View, "the view"), clients).encode([vector])
            mask(words, pairs[name], digest(data))
            for chunk in (upload := list(chunks(words.data))):
                tally.add(name, chunk)
        return layout.decode(tally.total).values[0].ravel(), upload

    total, upload = add_up()
    np.testing.assert_allclose(total, vectors.sum(axis=0, dtype=float), atol=1e-4)
    uploaded = sum(pb.Reply(id=1, answer=chunk).ByteSize() for chunk in upload)
    return timed(add_up, 7, time.process_time), timed(agree, 3, time.process_time), uploaded


def _flower(clients: int, size: int, shares: int, repeats: int) -> tuple[float, float]:
    python = peer_python("flower", "flwr==1.42.0")
    command = [python, HERE / "flower_peer.py", str(clients), str(size), str(shares)]
    runs = [subprocess.check_output(command, text=True).split() for _ in range(repeats)]
    return median(float(seconds) for seconds, _ in runs), float(runs[0][1])


def run(quick: bool = False) -> str:
    cases = [(5, 2000, 5), (10, 1_000_000, 10), (50, 100_000, 50), (50, 100_000, 15)]
    rows = []
    for clients, size, shares in cases[:2] if quick else cases:
        theirs, their_bytes = _flower(clients, size, shares, 3 if clients < 50 else 1)
        ours, keys, our_bytes = _ours(clients, size)
        sparse = f", Flower with {shares - 1} neighbours" if shares < clients else ""
        times = duration(theirs), duration(ours)
        ratios = f"{theirs / ours:.0f}x", f"{theirs / (ours + keys):.1f}x"
        upload = f"{our_bytes / their_bytes:.3f}"
        rows.append((f"{clients} x {size:,}{sparse}", *times, *ratios, upload))
    header = "Clients x values", "Flower", "fedxai", "Less CPU", "With our keys", "Bytes"
    return f"""## Secure sum

CPU time of all parties for one sum of 32-bit values, in one process, beside Flower 1.42's SecAgg+.
Flower agrees keys in every round. Our clients do so once per process, with X25519 and ML-KEM,
checking each other's certificates and signatures, and every client masks with every other. "Bytes"
is our upload over Flower's.

{table(header, rows)}
"""


if __name__ == "__main__":
    show(run)
