"""Compilation settings shared by the simulator's kernels.

All are free of the GIL and kept on disk. Numba notices only a change to a kernel's own file, so
delete `__pycache__` after editing a constant or a kernel that another file's kernels use.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: bool) -> Function:
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return cast(Function, compiler(function))


def kernel(function: Function) -> Function:
    """Compiles with strict IEEE arithmetic and no reference counts, so it may create no array."""
    return _compile(function, _nrt=False)


def allocating_kernel(function: Function) -> Function:
    return _compile(function, _nrt=True)


def colour_kernel(function: Function) -> Function:
    """As `kernel`, with fast maths: a colour's last bit may differ between processors."""
    return _compile(function, _nrt=False, fastmath=True, forceinline=True)
