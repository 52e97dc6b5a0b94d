"""Fetching a file into MNE's data folder, whole or not at all."""

import logging
import sys
from pathlib import Path

import pooch
import requests
from pooch.hashes import hash_matches

from bci_mtml.utils.errors import InputError
from bci_mtml.utils.files import atomic_path

logger = logging.getLogger(__name__)

_CONNECT_SECONDS, _READ_SECONDS = 4, 15


def fetch(
    url: str, path: Path, *, known_hash: str | None = None, headers: dict[str, str] | None = None, force: bool = False
) -> Path:
    """Download `url` to `path`, with certificates checked. A file that is there is used if it has the hash.

    `known_hash` is as pooch takes it: a SHA-256, or `algorithm:digest`, in either case.
    """
    if path.is_file() and not force:
        if hash_matches(str(path), known_hash):
            return path
        logger.warning("%s has the wrong checksum, so it is downloaded again.", path)
    logger.info("Downloading %s to %s", url, path.parent)
    downloader = pooch.downloaders.choose_downloader(url, progressbar=sys.stderr.isatty())
    if isinstance(downloader, pooch.HTTPDownloader):
        downloader.kwargs.update(timeout=(_CONNECT_SECONDS, _READ_SECONDS), headers=headers)
    remedy = f"Try again, or fetch it yourself and put it in the folder {path.parent} as {path.name}."
    with atomic_path(path) as scratch:
        try:
            downloader(url, str(scratch), None)
        except requests.RequestException as error:
            raise InputError(f"Cannot download {url}: {_cause(error)}. {remedy}") from error
        if wrong := _wrong_content(scratch, known_hash):
            raise InputError(f"Cannot download {url}: the server sent {wrong}. {remedy}")
    return path


def _wrong_content(path: Path, known_hash: str | None) -> str | None:
    with path.open("rb") as file:
        start = file.read(512).lstrip().lower()
    if not start:
        return "nothing"
    if start.startswith((b"<!doctype html", b"<html")):
        return "a web page, perhaps one that asks you to log in or accept terms"
    return None if hash_matches(str(path), known_hash) else f"a file whose checksum is not {known_hash}"


def _cause(error: requests.RequestException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate could not be verified"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    return "the server does not answer"
