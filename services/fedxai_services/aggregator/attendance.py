"""Which clients a job can count on: whom to wait for, for how long, and whom to go on without."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from fedxai_core.errors import FedxaiError, require
from fedxai_services.aggregator.config import AggregatorConfig
from fedxai_services.aggregator.hub import Hub
from fedxai_services.aggregator.session import Session

# What each failure counts against a client. With MOST_STRIKES since its last sum, it is out.
DROP_OUT, REFUSAL, STALL = 1, 2, 3
MOST_STRIKES = 6


class Attendance:
    """An exact job needs all of `clients`. A private one needs `least` of them."""

    def __init__(
        self,
        hub: Hub,
        config: AggregatorConfig,
        clients: Sequence[str],
        least: int | None,
        show: Callable[[str], None],
    ) -> None:
        self._hub, self._config, self._clients, self._show = hub, config, clients, show
        self._least = len(clients) if least is None else least
        self._need = (
            "an exact job needs every client"
            if least is None
            else f"the job needs at least {least} clients"
        )
        self._began = time.monotonic()
        self._strikes, self._healing = Counter[str](), ""
        self.excluded: dict[str, str] = {}

    def strike(self, name: str, count: int, why: str, *, passing: bool = False) -> None:
        """A `passing` fault is given time to end before the client's last chance."""
        self._strikes[name] += count
        if self._strikes[name] >= MOST_STRIKES:
            self._exclude(name, why)
        elif passing and self._strikes[name] + count >= MOST_STRIKES:
            self._healing = why

    def answered(self, names: Iterable[str]) -> None:
        for name in names:
            del self._strikes[name]

    async def _let_heal(self) -> None:
        """Waits out the grace period, or for a new roster."""
        roster, until = self._hub.trust.roster, time.monotonic() + self._config.grace_seconds
        self._show(self._healing)
        while roster is self._hub.trust.roster and (left := until - time.monotonic()) > 0:
            await self._hub.changed.wait(left)
        self._healing = ""

    def _exclude(self, name: str, why: str) -> None:
        """Goes on without this client for the rest of the job, or raises if it cannot."""
        self.excluded[name] = why
        require(
            len(self._clients) - len(self.excluded) >= self._least,
            f"{'; '.join(self.excluded.values())} ({self._need})",
        )

    def _absent_for(self, name: str) -> float:
        return time.monotonic() - max(self._hub.left_at.get(name, 0), self._began)

    async def session(self, name: str) -> Session | None:
        """The client's session, or None once it has been away for the grace period."""
        while name not in self._hub.sessions:
            left = self._config.grace_seconds - self._absent_for(name)
            if left <= 0 or name not in self._hub.trust.roster.clients:
                return None
            self._show(f"waiting for {name}")
            await self._hub.changed.wait(left)
        return self._hub.sessions[name]

    async def gather(self) -> dict[str, Session]:
        """The sessions that the next round can use, in order of name."""
        if self._healing:
            await self._let_heal()
        began = time.monotonic()
        while True:
            for name in set(self._clients) - set(self._hub.trust.roster.clients):
                self._exclude(name, f"{name} was taken off the roster")
            wanted = [name for name in self._clients if name not in self.excluded]
            sessions = self._hub.sessions
            missing = [name for name in wanted if name not in sessions]
            if len(wanted) - len(missing) >= self._least:
                away = min(map(self._absent_for, missing), default=math.inf)
                # Clients that take turns at being away must not keep the round waiting for ever.
                wait = self._config.grace_seconds - max(away, time.monotonic() - began)
                if wait <= 0:
                    return {name: sessions[name] for name in wanted if name in sessions}
            elif (wait := began + self._config.patience_seconds - time.monotonic()) <= 0:
                known = self._hub.why_away
                reasons = "".join(f"; {name}: {known[name]}" for name in missing if name in known)
                raise FedxaiError(
                    f"{', '.join(missing)} did not connect within "
                    f"{self._config.patience_seconds:g} s ({self._need}){reasons}"
                )
            self._show(f"waiting for {', '.join(missing)}")
            await self._hub.changed.wait(wait)
