"""An emulated two-socket Broadwell machine, and the scenarios that tests/test_rig.py runs on it."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.scenarios")
