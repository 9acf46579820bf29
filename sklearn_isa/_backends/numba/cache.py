"""The on-disk cache of compiled kernels.

Numba's own cache misses edits to the modules that a kernel imports, raises on a damaged file, and
ignores a read-only directory.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from platformdirs import user_cache_path

_PACKAGE = __name__.partition(".")[0]
_PACKAGE_PARENT = Path(__file__).parents[__name__.count(".")]
_IMPORT_PATTERN = re.compile(rf"^from ({_PACKAGE}[\w.]*) import (.*)", re.MULTILINE)
_DIGEST_SIZE = hashlib.sha256().digest_size


def _get_path(module_name: str) -> Path:
    path = _PACKAGE_PARENT.joinpath(*module_name.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _read_source(module_name: str) -> tuple[str, set[str]]:
    """Return a module's source, and the package's modules that it imports or imports from."""
    source = _get_path(module_name).read_text("utf-8")
    imports = _IMPORT_PATTERN.findall(source)
    names = {f"{parent}.{name}" for parent, line in imports for name in re.findall(r"\w+", line)}
    submodules = {name for name in names if _get_path(name).exists()}
    return source, {parent for parent, _ in imports} | submodules


def _read_transitive_sources(module_name: str) -> list[str]:
    """Return the source of a module and of its transitive imports within the package."""
    names = [module_name]
    for name in names:
        names += sorted(_read_source(name)[1] - set(names))
    return [_read_source(name)[0] for name in names]


def get_cache_paths(function: Callable[..., Any], variant: Any) -> list[Path]:
    """Return the candidate files for one compilation of ``function``, in order of preference.

    The ``repr`` of ``variant`` must identify all else that the machine code depends on.
    """
    key = _read_transitive_sources(function.__module__), numba.__version__, sys.version, variant
    file_name = f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc"
    if configured := numba.config.CACHE_DIR:  # type: ignore[attr-defined]
        return [Path(configured, _PACKAGE, file_name)]
    directories = Path(__file__).parent / "__pycache__", user_cache_path(_PACKAGE)
    return [directory / file_name for directory in directories]


def read_cache_file(paths: list[Path]) -> bytes | None:
    """Return the payload of the first readable file whose checksum matches."""
    for path in paths:
        with suppress(OSError):
            content = path.read_bytes()
            if hashlib.sha256(content[_DIGEST_SIZE:]).digest() == content[:_DIGEST_SIZE]:
                return content[_DIGEST_SIZE:]
    return None


def write_cache_file(paths: list[Path], payload: bytes) -> None:
    """Write ``payload`` atomically to the first writable path, if there is one."""
    for path in paths:
        temporary_path = path.with_suffix(f".{uuid4().hex}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            temporary_path.replace(path)
        except OSError:
            with suppress(OSError):
                temporary_path.unlink()
        else:
            return
