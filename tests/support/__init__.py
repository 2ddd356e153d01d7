"""Helpers for the tests, one subject to a module."""

import pytest

pytest.register_assert_rewrite(
    "support.backends", "support.commands", "support.projects", "support.remote_cache"
)
