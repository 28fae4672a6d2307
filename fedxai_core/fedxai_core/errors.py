"""The error that people are meant to read."""


class FedxaiError(ValueError):
    """Names a cause and, where there is one, what to do next. Shown without a traceback."""


def require(condition: object, message: str) -> None:
    """Raises a `FedxaiError` with `message` unless `condition` is true."""
    if not condition:
        raise FedxaiError(message)
