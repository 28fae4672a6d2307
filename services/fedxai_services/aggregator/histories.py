"""What the stored receipts tell of each client's life across its ledgers, for the metrics."""

from fedxai_core.codec import unpack
from fedxai_security.audit.verify.history import Lifetimes
from fedxai_security.identity.chain import Link, Sealed
from fedxai_security.identity.roster import Signed
from fedxai_security.ledger.entries import Entry
from fedxai_services.storage.store import Store

_PAGE = 1000


class Histories:
    """`epsilons` is by client, and `changed_at` by client and kind. Both are replaced whole."""

    def __init__(self, store: Store) -> None:
        self._store, self._lifetimes, self._read = store, Lifetimes(), 0
        self.epsilons: dict[str, float] = {}
        self.changed_at: dict[tuple[str, ...], float] = {}

    def catch_up(self) -> None:
        while page := self._store.receipts(self._read, _PAGE):
            for client, data in page:
                # The signature was checked before the receipt was stored.
                signed = unpack(data, Signed, "a receipt")
                link = unpack(signed.body, Link[Entry], "a receipt")
                self._lifetimes.add(client, Sealed(link, signed, data))
            self._read += len(page)
            lives = self._lifetimes.clients
            self.epsilons = {name: life.epsilon for name, life in lives.items()}
            self.changed_at = {
                (name, kind): time
                for name, life in lives.items()
                for kind, time in life.changed_at.items()
            }
