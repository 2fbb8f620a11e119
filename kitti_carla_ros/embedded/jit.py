"""Compilation settings shared by the simulator's kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with strict IEEE arithmetic, free of the GIL, and keep the result on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def fast_kernel(function: Function) -> Function:
    """As `kernel`, for colours, whose last bit may differ from one processor to another."""
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
    return cast(Function, compiler(function))
