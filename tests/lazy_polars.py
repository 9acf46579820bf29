"""A proxy for the polars module that skips the running test if polars is not installed."""

import pytest


class _LazyPolars:
    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # pytest inspects module attributes when collecting
            raise AttributeError(name)
        return getattr(pytest.importorskip("polars"), name)


pl = _LazyPolars()
