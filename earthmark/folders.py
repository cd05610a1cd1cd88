"""A folder on disk or in a bucket."""

import contextlib
import json
import posixpath
from dataclasses import dataclass
from os import PathLike
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem, make_path_posix

Path = str | PathLike[str]


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith("file://")


def absolute(path: Path) -> str:
    """A path that means the same in any working directory. A remote URL is left as it is."""
    text = str(path)
    whole = (
        text
        if is_remote(text)
        else posixpath.normpath(make_path_posix(text.removeprefix("file://")))
    )
    return whole.rstrip("/") or "/"


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds a URL, and the path on it."""
    if is_remote(url):
        return fsspec.url_to_fs(url)
    return LocalFileSystem(auto_mkdir=True), absolute(url)


@dataclass(frozen=True)
class Folder:
    url: str

    def __truediv__(self, name: str) -> str:
        return f"{self.url}/{name}"

    def has(self, name: str) -> bool:
        fs, path = locate(self / name)
        return fs.exists(path)

    def read(self, name: str) -> bytes:
        fs, path = locate(self / name)
        return fs.cat_file(path)

    def write(self, name: str, *parts: bytes | memoryview | str) -> None:
        fs, path = locate(self / name)
        with fs.open(path, "wb") as file:
            for part in parts:
                file.write(part.encode() if isinstance(part, str) else part)

    def read_json(self, name: str) -> Any:
        """The file's content, or None if it is absent or was cut short."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, ValueError):
            return None

    def names(self) -> list[str]:
        fs, path = locate(self.url)
        listed = fs.ls(path, detail=False) if fs.exists(path) else []
        return [name.rstrip("/").rpartition("/")[2] for name in listed]

    def remove(self, name: str) -> None:
        fs, path = locate(self / name)
        with contextlib.suppress(FileNotFoundError):
            if fs.isdir(path):  # listed by hand, because `rm` would read brackets as a pattern
                for child in Folder(self / name).names():
                    self.remove(f"{name}/{child}")
                if not is_remote(self.url):
                    fs.rmdir(path)
            else:
                fs.rm_file(path)
