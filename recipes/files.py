"""Which files a path stands for."""

import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

from earthmark.errors import SourceError, StudyError, explain
from earthmark.folders import is_remote, locate
from earthmark.store import MARKER, make_key

Info = dict[str, Any]

SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")
ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
RESULTS_MARKER = ".earthmark"
MAX_DEPTH = 16  # an ESGF tree has 10 levels; links can make a loop
# What the local, Google, S3 and HTTP file systems report that changes when the content does.
_CHANGES = ("size", "mtime", "created", "generation", "ETag", "Last-Modified", "LastModified")


@dataclass(frozen=True, order=True)
class File:
    """A NetCDF file or Zarr store, and a signature that changes when it is rewritten."""

    url: str
    signature: str


def find_files(paths: Iterable[str]) -> list[File]:
    """The data files at some paths, each a file, a folder, a Zarr store or a glob."""
    found: set[File] = set()
    for url in paths:
        try:
            files = list(_resolve(url))
        except FileNotFoundError as error:
            absent = f"{error.filename or url}: no such file or folder. Check the path."
            raise StudyError(absent) from None
        except (OSError, ImportError, ValueError) as error:
            raise SourceError(f"{url}: cannot be listed ({explain(error)}).") from error
        if not files:
            raise StudyError(f"{url}: holds no NetCDF file or Zarr store. Check the path.")
        found.update(files)
    return sorted(found)


def is_zarr(url: str) -> bool:
    fs, path = locate(url)
    if path.partition("?")[0].lower().endswith(SUFFIXES):
        return False
    return any(fs.exists(f"{path}/{marker}") for marker in ZARR_MARKERS)


def _resolve(url: str) -> Iterator[File]:
    fs, path = locate(url)
    root = url.removesuffix(path) if is_remote(url) else ""
    if is_zarr(url):
        yield _zarr_store(fs, root, path)
    elif fs.exists(path):
        info = fs.info(path)
        # Over HTTP everything is a file, and a folder is a page of links.
        if info["type"] == "directory" or (
            info.get("mimetype") == "text/html" and not _is_data(info)
        ):
            yield from _walk(fs, root, path, MAX_DEPTH)
        else:
            yield File(url, signature([info]))
    else:
        matches = list(fs.glob(path, detail=True).values())
        if not matches:
            raise FileNotFoundError
        yield from _among(fs, root, matches, MAX_DEPTH)


def _walk(fs: AbstractFileSystem, root: str, path: str, depth: int) -> Iterator[File]:
    entries = [e for e in fs.ls(path, detail=True) if len(e["name"].rstrip("/")) > len(path)]
    names = {_name(entry) for entry in entries}
    if names.intersection(ZARR_MARKERS):
        yield _zarr_store(fs, root, path)
    elif depth and MARKER not in names:  # our own output is never input
        ours = {"fields.zarr"} if RESULTS_MARKER in names else set()
        yield from _among(fs, root, [e for e in entries if _name(e) not in ours], depth - 1)


def _among(fs: AbstractFileSystem, root: str, entries: list[Info], depth: int) -> Iterator[File]:
    for entry in entries:
        if _name(entry).startswith("."):
            continue
        name = entry["name"].rstrip("/")
        if _is_data(entry):
            described = entry["size"] is not None and not entry.get("islink")
            yield File(root + name, signature([entry if described else fs.info(name)]))
        elif entry["type"] == "directory" or (
            entry.get("islink") and os.path.isdir(name) and not _leads_back(name)
        ):
            yield from _walk(fs, root, name, depth)


def _leads_back(link: str) -> bool:
    return Path(link).parent.resolve().is_relative_to(Path(link).resolve())


def _zarr_store(fs: AbstractFileSystem, root: str, path: str) -> File:
    """Chunks can be rewritten with no change to the metadata, so all of them are signed."""
    listable = "http" not in fs.protocol
    return File(root + path, signature(fs.find(path, detail=True).values() if listable else [{}]))


def _name(entry: Info) -> str:
    return posixpath.basename(entry["name"].rstrip("/"))


def _is_data(entry: Info) -> bool:
    return entry["type"] != "directory" and _name(entry).partition("?")[0].lower().endswith(
        SUFFIXES
    )


def signature(entries: Iterable[Info]) -> str:
    """A digest of what changes with the content. If only the size is told, it is never the same."""
    told = [{key: str(entry[key]) for key in _CHANGES if entry.get(key)} for entry in entries]
    return make_key("file", told) if all(e.keys() - {"size"} for e in told) else uuid.uuid4().hex
