"""The aggregator's state."""
