"""Files that are replaced whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def drafting(path: Path, mode: int = 0o600) -> Iterator[Path]:
    """Yields an empty file, which replaces `path` if the block ends without an error.

    After a crash `path` is the old file or the new one, never a part of either.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode)
        yield draft
        _sync(draft)
        draft.replace(path)
    _sync(path.parent)


def write_durably(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replaces the file with one that holds `data` and has the permissions `mode`."""
    with drafting(path, mode) as draft:
        draft.write_bytes(data)
