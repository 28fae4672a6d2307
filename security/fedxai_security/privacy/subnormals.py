"""Arithmetic on subnormal numbers is up to a hundred times slower, and a query can be written so
that only one person's row meets them. The processor can treat them as zero instead."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fedxai_core.errors import require

# Where Linux's `fenv_t` holds the control register, in 32-bit words, and the bits that flush:
# MXCSR's FTZ and DAZ on x86-64, and FPCR's FZ on Arm.
_CONTROL = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}
_LIBM = ctypes.CDLL(None)
_Environment = ctypes.c_uint32 * 16


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """On this thread only. Raises on a machine where that cannot be arranged."""
    saved = _Environment()
    _LIBM.fegetenv(saved)
    flushing = _Environment(*saved)
    word, bits = _CONTROL.get(platform.machine(), (0, 0))
    flushing[word] |= bits
    _LIBM.fesetenv(flushing)
    try:
        require(sys.float_info.min / 2 == 0, "private jobs need Linux on x86-64 or 64-bit Arm")
        yield
    finally:
        _LIBM.fesetenv(saved)
