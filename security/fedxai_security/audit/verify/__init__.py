"""Checks the aggregator's log against the clients' ledgers, offline."""
