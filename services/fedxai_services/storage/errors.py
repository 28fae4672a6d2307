"""How the aggregator's database can fail, whichever it is."""


class StorageError(Exception):
    """The database cannot be used now, and the call changed nothing. It may be tried again.

    It is no `FedxaiError`, since those end the job or the stream that meets them.
    """


class Deposed(StorageError):
    """This replica has lost its session, and with it the right to lead. No call will work again."""


class Damaged(Exception):
    """The database holds what it cannot hold if it is intact. Waiting does not help."""
