"""Vectors in few bits. Each number is one of some even levels, on a scale that 32 of them share."""

import numpy as np

_BLOCK = 32


def quantised(vector: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bits of the levels, as bits x bytes, and each block's scale."""
    largest = np.maximum.reduceat(np.abs(vector), np.arange(0, len(vector), _BLOCK))
    scales, zero = largest.clip(1e-4, 6e4).astype(np.float16), 1 << bits - 1
    levels = np.rint(vector / _steps(scales, zero, len(vector))).clip(1 - zero, zero - 1)
    codes = (levels + zero).astype(np.uint8)[None]  # none is 0, which pads the last byte
    return np.packbits(np.unpackbits(codes, axis=0)[-bits:], axis=1), scales


def restored(planes: np.ndarray, scales: np.ndarray, size: int | None = None) -> np.ndarray:
    """Without a `size`, the vector ends where the padding begins."""
    codes = (1 << np.arange(len(planes))[::-1]) @ np.unpackbits(planes, axis=1)
    codes, zero = np.trim_zeros(codes, "b") if size is None else codes[:size], 1 << len(planes) - 1
    return (codes - zero).astype(np.float32) * _steps(scales, zero, len(codes))


def _steps(scales: np.ndarray, zero: int, size: int) -> np.ndarray:
    return np.repeat(scales.astype(np.float32) / (zero - 1), _BLOCK)[:size]
