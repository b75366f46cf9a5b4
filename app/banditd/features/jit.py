from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but its assumption that no value is NaN or infinite.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, and keep the result on disk.

    The cache notices edits to the kernel's own file only, so a kernel calls no kernel of another file.
    """
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # No folder is writable.
        return cast(Function, numba.njit(**_OPTIONS, **options)(function))


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so need not count references to them. In inner loops that cost dominates."""
    return kernel(function, _nrt=False, forceinline=True)
