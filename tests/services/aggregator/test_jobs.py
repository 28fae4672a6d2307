"""Whole jobs between the real services."""

import struct

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from fedxai_core.errors import FedxaiError
from fedxai_core.schema import Column, Schema
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.gate import Gate
from fedxai_security.ledger.entries import read_entry
from fedxai_security.ledger.ledger import read_ledger
from fedxai_services.aggregator.api import Api
from tests.security.harness import EXACT, PRIVATE, some_rows
from tests.services.federations import (
    aggregator_thread,
    client_threads,
    federation_of,
    in_threads,
    model_of,
    run_job,
)

SIZES = (1234, 2345, 3456, 987)
PARTS = [some_rows(size, size) for size in SIZES]
TEST = some_rows(2000, 1)


def error_of(model):
    return np.mean((model.predictor.predict(TEST.x) - TEST.y) ** 2) / TEST.y.var()


@pytest.mark.parametrize("spec", [EXACT, PRIVATE], ids=["exact", "private"])
def test_the_aggregator_receives_only_uniform_words_and_public_receipts(
    tmp_path, monkeypatch, spec
):
    received, join = [], Api.Join

    async def recording(self, replies, context):
        class Recorded:
            def __getattr__(self, name):
                return getattr(context, name)

            async def read(self):
                if isinstance(reply := await context.read(), pb.Reply):
                    received.append(reply.SerializeToString())
                return reply

        await join(self, replies, Recorded())

    monkeypatch.setattr(Api, "Join", recording)
    federation = federation_of(tmp_path, PARTS)
    with in_threads(federation):
        assert error_of(model_of(federation, run_job(federation, replace(spec, holdout=0.1)))) < 0.1

    replies = [pb.Reply.FromString(data) for data in received]
    uploads = [np.frombuffer(r.answer.data, np.uint64) for r in replies if r.HasField("answer")]
    assert len(uploads) > 40
    for words in uploads:
        ones = int(np.bitwise_count(words).sum())
        assert stats.binomtest(ones, 64 * len(words)).pvalue > 1e-9
    everything = np.concatenate(uploads)
    assert len(np.unique(everything)) == len(everything)
    assert stats.chisquare(np.bincount(everything.view(np.uint8), minlength=256)).pvalue > 1e-9

    # All else is the same from every client, whatever its rows.
    assert {r.WhichOneof("body") for r in replies} == {"hello", "done", "answer", "farewell"}
    assert all(
        r.done == pb.Done(capsules=r.done.capsules, rho_spent=r.done.rho_spent) for r in replies
    )
    assert len({r.done.rho_spent for r in replies} - {0}) <= 1
    ledgers = {}

    def public(record):
        """But for the digests of its catalogue, which no row can change."""
        return replace(record, catalogue=b"", standing=replace(record.standing, settings=b""))

    for entry in (read_entry(data) for reply in replies for data in reply.receipts):
        ledgers.setdefault(entry.link.chain, []).append(public(entry.link.record))
    assert len(ledgers) == 4 and len({tuple(records) for records in ledgers.values()}) == 1
    wire = b"".join(received)
    for rows in PARTS:
        for number in (len(rows), rows.y.sum(), rows.y.mean(), rows.y[0]):
            assert struct.pack("<d", number) not in wire and struct.pack(">d", number) not in wire


def test_a_private_job_goes_on_inside_its_epsilon_when_a_client_leaves_for_good(
    tmp_path, monkeypatch
):
    federation = federation_of(tmp_path, PARTS, graceSeconds=0.3)
    answer, answered = Gate.answer, []

    def leaving(gate, view, query=None):
        if gate.keys.party.name == "c2":
            answered.append(view)
            if len(answered) == 8:
                clients["c2"].stop()
        return answer(gate, view, query)

    monkeypatch.setattr(Gate, "answer", leaving)
    with in_threads(federation) as (_, clients):
        model = model_of(federation, run_job(federation, PRIVATE))
    assert len(answered) == 8
    assert (model.privacy.epsilon, model.privacy.smallest_cohort) == (3, 3)
    assert "only 3 of 4 clients" in " ".join(model.notes)
    assert error_of(model) < 0.2
    account = read_ledger(tmp_path / "state/c0")[-1].link.record.account
    assert 2.8 < account.used.epsilon(1e-6) <= 3


def test_refusals_name_the_client_and_cost_nothing(tmp_path):
    federation = federation_of(tmp_path, PARTS[:3], policy={"epsilon": 5, "maxJobEpsilon": 6})
    with in_threads(federation) as (_, clients), federation.remote() as remote:
        plan = remote.plan(PRIVATE)
        assert plan.fits and sum(step.share for step in plan.steps) == pytest.approx(1)
        assert not remote.plan(replace(PRIVATE, epsilon=6)).fits
        assert clients["c0"].ledger.head.link.sequence == 2

        other = Schema(Column("y"), (Column("absent"),))
        for spec, why in [
            (EXACT, "allowExact"),
            (replace(PRIVATE, epsilon=6), "0% of the budget used, 2 default jobs left"),
            (replace(PRIVATE, schema=other), "'absent' is not on offer"),
        ]:
            job = run_job(federation, spec)
            assert job.phase == "failed" and job.error[:2] in clients and why in job.error
        assert all(client.ledger.standing.spent == 0 for client in clients.values())
        with pytest.raises(FedxaiError, match="need at least 4 clients"):
            run_job(federation, replace(PRIVATE, colluders=2))


def test_an_exact_job_waits_for_a_missing_client_and_then_names_it(tmp_path):
    federation = federation_of(tmp_path, PARTS, patienceSeconds=1)
    with aggregator_thread(federation), client_threads(federation, "c0", "c1", "c3"):
        federation.wait_for_clients("c0", "c1", "c3")
        job = run_job(federation, EXACT)
    assert job.error == "c2 did not connect within 1 s (an exact job needs every client)"
