import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but its assumption that no value is NaN or infinite.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def _use_a_copy_of_a_read_only_cache() -> None:
    """numba will not even read a cache that it cannot write, such as the image's under a read-only root."""
    cache = numba.config.CACHE_DIR
    if not os.path.isdir(cache) or os.access(cache, os.W_OK):
        return
    with suppress(OSError):  # With no temporary folder, the kernels are compiled.
        copy = tempfile.mkdtemp(prefix="banditd-kernels-")
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        # Not `copytree`, which would copy the folders' permissions too.
        for kept in Path(cache).glob("*/*.nb[ic]"):
            Path(copy, kept.parent.name).mkdir(exist_ok=True)
            shutil.copyfile(kept, Path(copy, kept.parent.name, kept.name))
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = copy


_use_a_copy_of_a_read_only_cache()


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
