import pytest

pytest.register_assert_rewrite("releases.contract")
