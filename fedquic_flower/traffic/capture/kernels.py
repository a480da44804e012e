"""How the reader's loops are compiled, and how they read numbers out of bytes."""

from typing import Any

import numpy as np
from numba import njit

# No loop here allocates, so none needs reference counts, which would cost more than the parsing.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Numba refreshes a cached kernel when its own file changes, but not when a step's file does.
kernel = njit(cache=True, nogil=True, **_OPTIONS)
step = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


@step
def u8(data: np.ndarray, at: int) -> Any:
    # An unsigned index spares the test for a negative one, and lets neighbouring loads merge.
    return np.int64(data[np.uint64(at)])


@step
def be16(data: np.ndarray, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@step
def be32(data: np.ndarray, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@step
def be64(data: np.ndarray, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@step
def u32(data: np.ndarray, at: int, big_endian: bool) -> int:
    if big_endian:
        return be32(data, at)
    return u8(data, at) | u8(data, at + 1) << 8 | u8(data, at + 2) << 16 | u8(data, at + 3) << 24
