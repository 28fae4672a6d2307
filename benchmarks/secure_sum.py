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
from fedxai_security.identity.roster import Credentials, Identity, Roster, _issued, load_certificate
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.keys import Cohort, KeyRing
from fedxai_security.secure_sum.masks import mask
from fedxai_security.secure_sum.views import View
from fedxai_services.aggregator.tally import Tally
from fedxai_services.network.transport import chunks


class Vector(SgdQuery, frozen=True):
    size: int

    def blocks(self) -> tuple[Block, ...]:
        return (Block((1, 1, self.size), 8.0),)


def _key_set_up(clients: int) -> Callable[[], list[Cohort]]:
    ca, names = pki.new_ca(), [f"c{number:03}" for number in range(clients)]
    authority = x509.load_pem_x509_certificates(ca.public)
    roster = Roster("bench", {("client", name): authority for name in names})
    members = [Credentials(*pki.issue(ca, Identity("bench", "client", name))) for name in names]

    def agree() -> list[Cohort]:
        rings, now, cohorts = [KeyRing(name) for name in names], time.time(), []
        keys = pack([ring.announce(own, now) for ring, own in zip(rings, members, strict=True)])
        for ring in rings:
            # Clients in processes of their own would not share these.
            load_certificate.cache_clear()
            _issued.cache_clear()
            cohorts.append(ring.agree(keys, roster, now))
        return cohorts

    return agree


def _ours(clients: int, size: int) -> tuple[float, float, float]:
    """CPU seconds for the sum and for the keys, and the bytes that a client uploads."""
    agree, query = _key_set_up(clients), Vector(1, size)
    vectors = np.random.default_rng(0).uniform(-1, 1, (clients, size)).astype(np.float32)
    cohorts = agree()
    view = View(terms=bytes(32), round=1, query=digest(pack(query)), cohort=cohorts[0].digest)

    def add_up() -> tuple[np.ndarray, list[pb.Chunk]]:
        data, layout = pack(view), Layout(query, view, clients)
        tally = Tally(layout)
        for name, cohort, vector in zip(cohorts[0].names, cohorts, vectors, strict=True):
            words = Layout(query, unpack(data, View, "the view"), clients).encode([vector])
            mask(words, cohort.pairs, digest(data))
            for chunk in (upload := list(chunks(words.data))):
                tally.add(name, chunk)
        return layout.decode(tally.total, 1).values[0].ravel(), upload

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
    cases = [
        (5, 2000, 5, "50x; 10x with keys"),
        (10, 1_000_000, 10, "8x; half the bytes"),
        (50, 100_000, 50, "50x"),
        (50, 100_000, 15, "7x"),
    ]
    rows = []
    for clients, size, shares, required in cases[:2] if quick else cases:
        theirs, their_bytes = _flower(clients, size, shares, 3 if clients < 50 else 1)
        ours, keys, our_bytes = _ours(clients, size)
        sparse = f", Flower with {shares - 1} neighbours" if shares < clients else ""
        times = duration(theirs), duration(ours)
        ratios = f"{theirs / ours:.0f}x", f"{theirs / (ours + keys):.1f}x"
        upload = f"{our_bytes / their_bytes:.3f}"
        rows.append((f"{clients} x {size:,}{sparse}", *times, *ratios, upload, required))
    header = (
        "Clients x values",
        "Flower",
        "fedxai",
        "Less CPU",
        "With our keys",
        "Bytes",
        "Required",
    )
    return f"""## Secure sum

CPU time of all parties for one sum of 32-bit values, in one process, beside Flower 1.42's SecAgg+.
Flower agrees keys in every round. Our clients do so once per process, checking each other's
certificates, and every client masks with every other. "Bytes" is our upload over Flower's.

{table(header, rows)}
"""


if __name__ == "__main__":
    show(run)
