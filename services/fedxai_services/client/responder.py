"""Turns the aggregator's requests into calls on the gate, and its answers into replies."""

import traceback
from collections.abc import Iterable

from fedxai_core import limits
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.gate import Gate
from fedxai_security.ledger.ledger import Ledger
from fedxai_security.policy import Refusal, insist
from fedxai_security.secure_sum.masks import Words
from fedxai_services.client.metrics import ClientMetrics
from fedxai_services.client.source import UnusableData
from fedxai_services.logs import log
from fedxai_services.network.transport import RECEIPTS_PER_REPLY, chunks
from fedxai_services.network.trust import Trust

# The largest query holds a network's weights as doubles.
_QUERY_BYTES = 8 * limits.VALUES + limits.CHUNK_BYTES


class Responder:
    def __init__(self, gate: Gate, ledger: Ledger, metrics: ClientMetrics, trust: Trust) -> None:
        self._gate, self._ledger, self._metrics = gate, ledger, metrics
        self._trust, self._query = trust, bytearray()

    def respond(self, request: pb.Request) -> Iterable[pb.Reply]:
        try:
            result = self._carry_out(request)
        except Refusal as refusal:
            result = self._refuse(request, refusal)
        except UnusableData:
            raise
        except Exception as error:
            # Its text could come from rows, so even the log gets only its kind and its place.
            where = traceback.extract_tb(error.__traceback__)[-1]
            log.error(
                "a request failed", kind=type(error).__name__, at=f"{where.filename}:{where.lineno}"
            )
            result = self._refuse(request, Refusal("query", "it failed; its own log says why"))
        if result is None:
            return ()
        receipts = []
        if self._ledger.head.link.sequence > request.receipts:
            receipts = self._ledger.entries(request.receipts, RECEIPTS_PER_REPLY)
        if isinstance(result, pb.Done):
            return [pb.Reply(id=request.id, done=result, receipts=receipts)]
        if isinstance(result, pb.Refusal):
            return [pb.Reply(id=request.id, refusal=result, receipts=receipts)]
        return (
            pb.Reply(id=request.id, answer=chunk, receipts=() if chunk.offset else receipts)
            for chunk in chunks(result.data)
        )

    def _refuse(self, request: pb.Request, refusal: Refusal) -> pb.Refusal:
        if not request.offer.dry_run:
            log.warning("refused", reason=refusal.reason, why=str(refusal))
            self._metrics.refused(refusal.reason)
        return pb.Refusal(reason=refusal.reason, message=str(refusal)[:2000])

    def _carry_out(self, request: pb.Request) -> pb.Done | pb.Refusal | Words | None:
        match request.WhichOneof("body"):
            case "round":
                return self._round(request.round)
            case "offer" if request.offer.dry_run:
                self._gate.check(request.offer.terms)
            case "offer":
                account, last_round = self._gate.open(request.offer.terms)
                log.info("job accepted", job=account.job, exact=account.limit is None)
                return pb.Done(last_round=last_round, rho_spent=account.rho)
            case "cohort":
                return pb.Done(capsules=self._gate.cohort(request.cohort, self._trust.credentials))
            case "capsules":
                self._gate.receive(request.capsules.signed)
            case "close":
                account_was = self._ledger.account
                self._gate.close(request.close.model)
                if account_was is not None:
                    log.info("job closed", job=account_was.job, budget=str(self._ledger.standing))
            case _:
                raise Refusal("view", "it does not know this request")
        return pb.Done()

    def _round(self, message: pb.Round) -> pb.Done | Words | None:
        if not message.HasField("query"):
            return self._gate.answer(message.view)
        chunk = message.query
        if chunk.offset == 0:
            self._query.clear()
        insist(chunk.offset == len(self._query), "query", "a chunk of the query is missing")
        insist(chunk.offset < _QUERY_BYTES, "query", "the query is too long")
        self._query += chunk.data
        if not chunk.last:
            return None
        query, self._query = bytes(self._query), bytearray()
        if message.view:
            return self._gate.answer(message.view, query)
        self._gate.prepare(query, message.sensitivity)
        return pb.Done()
