"""Download, checksum verification and caching of dataset archives."""

__lazy_modules__ = ["pooch"]

from os import PathLike
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import pooch
from sklearn.datasets import get_data_home


class Archive(NamedTuple):
    url: str
    sha256: str


def open_archive(
    archive: Archive, data_home: str | PathLike[str] | None, download_if_missing: bool
) -> ZipFile:
    """Open the cached archive in ``data_home``, downloading it if it is missing or corrupted."""
    path = Path(get_data_home(data_home), archive.url.rpartition("/")[2])
    hint = f"Download {archive.url} (SHA-256 {archive.sha256}) and save it as {path}."
    if not download_if_missing and not (
        path.exists() and pooch.file_hash(str(path)) == archive.sha256
    ):
        raise OSError(f"The archive is missing or corrupted, and download_if_missing=False. {hint}")
    try:
        pooch.retrieve(archive.url, archive.sha256, fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        raise OSError(f"The download failed. {hint} Cause: {error}") from error
    return ZipFile(path)
