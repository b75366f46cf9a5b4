import os
import shutil

import pytest


def require(name, install_hint):
    """The program's path. Without it the test skips, except in CI, where that would hide a gap."""
    if path := shutil.which(name):
        return path
    message = f"{name} is not installed: {install_hint}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)
