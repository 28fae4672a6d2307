"""Adds masked answers as their chunks arrive, so that no client's whole answer is ever held."""

import numpy as np

from fedxai_core import limits
from fedxai_core.errors import require
from fedxai_proto.v1 import fedxai_pb2 as pb
from fedxai_security.secure_sum.fixed_point import Layout
from fedxai_security.secure_sum.masks import Words


class Tally:
    def __init__(self, layout: Layout) -> None:
        self.total: Words = np.zeros(layout.size, layout.dtype)
        self._received: dict[str, int] = {}

    def add(self, client: str, chunk: pb.Chunk) -> bool:
        """Whether that client's answer is now whole. After a blip it sends all of it again."""
        due, data = self._received.get(client, 0), chunk.data
        require(chunk.offset <= due, "a chunk of its answer is missing")
        if chunk.offset == due:
            size = min(limits.CHUNK_BYTES, self.total.nbytes - due)
            require(len(data) == size, f"it sent a chunk of {len(data)} bytes, not {size}")
            words: Words = np.frombuffer(data, self.total.dtype)
            start = due // self.total.itemsize
            self.total[start : start + len(words)] += words
            due = self._received[client] = due + size
        return due == self.total.nbytes
