"""How loops are compiled with Numba, and kept on disk for the next run."""

import contextlib
import zlib
from collections.abc import Callable
from typing import Any

from numba import config, njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_CHECKS_BOUNDS = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]


class _QuickCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load its whole compiler, and SciPy: half of a short run's time.
        # Compiled code needs only the runtime, and the compiler still loads on a miss.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


def compiled(function: Callable, *, sources: bytes = b"", **options: Any) -> Any:
    """Compile a loop that Python calls. `sources` are the other files whose code it calls.

    A loop that calls NumPy's reductions (`all`, `cumsum`) makes every run load SciPy.
    """
    options = {"nogil": True, "error_model": "numpy", **options}
    # Numba's cache overlooks changes to other files, to the numbers imported from them, and to
    # options. It does go by the function's name.
    numbers = {name: value for name, value in function.__globals__.items() if type(value) is int}
    edition = zlib.crc32(sources + repr((numbers, options, _CHECKS_BOUNDS)).encode())
    function.__qualname__ += f"_{edition:08x}"
    dispatcher: Any = njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written, so each run compiles
        dispatcher._cache = _QuickCache(function)
    return dispatcher
