from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but its assumption that no value is NaN or infinite.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first use, and keep the result on disk.

    The cache notices edits to the kernel's own file only, so a kernel calls no kernel of another file.
    """
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable.
        return cast(Function, numba.njit(**_OPTIONS)(function))
