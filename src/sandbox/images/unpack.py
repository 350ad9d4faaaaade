"""This module unpacks an image archive into a folder that a policy can name as its `root`.

The archive is not trusted. The kernel resolves every path within the new folder, so no name or
symlink leads out of it. Devices, owners and set-id bits are left out.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import IO

from ...base.errors import ConfigError
from ...base.text import one_line
from ..files import Files, rooted_at
from ..paths import ancestors
from .archive import ImageArchive

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A layer deletes what lower layers brought by holding files with these names.
_WHITEOUT_PREFIX = ".wh."  # deletes the entry with the rest of its name
_OPAQUE_WHITEOUT = ".wh..wh..opq"  # deletes every entry of its folder
_KEPT_MODE_BITS = 0o755

# The archive's JSON may have any shape, so reading it can raise nearly anything.
_IMPORT_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    tarfile.TarError,
    zlib.error,
)


def import_image(archive: Path, target: Path) -> dict[str, str]:
    """Unpack an image, and return its environment. On a failure, nothing is left at `target`."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ConfigError(f"{target} exists and is not empty. Name a new folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(archive) as tar:
            return _unpack(ImageArchive(tar), target)
    except _IMPORT_ERRORS as error:
        problem = one_line(str(error))
        raise ConfigError(
            f"cannot import {archive}: {problem}. Make one with `docker save` or `podman save`."
        ) from error


def _unpack(image: ImageArchive, target: Path) -> dict[str, str]:
    manifest = image.manifest()
    with tempfile.TemporaryDirectory(dir=target.parent) as staging:
        root = f"{staging}/root"
        os.mkdir(root)
        with rooted_at(root) as files:
            for name in manifest.layers:
                _apply_layer(files, image.open(name))
        environment = image.environment(manifest)
        os.rename(root, target)
    return environment


def _apply_layer(files: Files, blob: IO[bytes]) -> None:
    is_zstd = blob.read(len(_ZSTD_MAGIC)) == _ZSTD_MAGIC
    if is_zstd and "zst" not in tarfile.TarFile.OPEN_METH:
        raise ValueError("its layers use zstd, which needs Python 3.14; save it with gzip")
    blob.seek(0)

    added: set[str] = set()  # whiteouts spare what their own layer brings
    with tarfile.open(fileobj=blob, mode="r|*") as layer:
        for member in layer:
            path = _path_in_image(member.name)
            folder, name = os.path.split(path)
            if not name:
                continue
            files.make_folder(folder)
            if name == _OPAQUE_WHITEOUT:
                _clear_folder(files, folder, keep=added)
            elif name.startswith(_WHITEOUT_PREFIX):
                deleted = os.path.join(folder, name.removeprefix(_WHITEOUT_PREFIX))
                _white_out(files, deleted, keep=added)
            else:
                _add(files, layer, member, path)
                added.update(ancestors(path))


def _path_in_image(name: str) -> str:
    if ".." in name.split("/"):
        raise ValueError(f"the path {name!r} leaves the image")
    return os.path.normpath("/" + name.lstrip("/"))


def _white_out(files: Files, path: str, keep: set[str]) -> None:
    with files.entry(path, follow=False) as (parent, name):
        if path not in keep:
            _remove(parent, name)
        elif _is_folder(parent, name):
            _clear_folder(files, path, keep)


def _clear_folder(files: Files, folder: str, keep: set[str]) -> None:
    with files.folder(folder) as parent:
        for name in os.listdir(parent):
            path = os.path.join(folder, name)
            if path not in keep:
                _remove(parent, name)
            elif _is_folder(parent, name):
                _clear_folder(files, path, keep)


def _is_folder(parent: int, name: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    except FileNotFoundError:
        return False


def _remove(parent: int, name: str) -> None:
    if _is_folder(parent, name):
        shutil.rmtree(name, dir_fd=parent)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)


def _add(files: Files, layer: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    """Put `member` at `path`, in place of what is there. Two folders are merged."""
    mode = member.mode & _KEPT_MODE_BITS
    with files.entry(path, follow=False) as (parent, name):
        if member.isdir() and _is_folder(parent, name):
            return
        _remove(parent, name)
        if member.isdir():
            os.mkdir(name, mode | stat.S_IRWXU, dir_fd=parent)
        elif member.issym():
            os.symlink(member.linkname, name, dir_fd=parent)
        elif member.islnk():
            _add_hard_link(files, _path_in_image(member.linkname), parent, name)
        elif member.isfile():
            content = layer.extractfile(member)
            assert content is not None  # a regular file always has one
            _add_file(content, parent, name, mode | stat.S_IRUSR)
            # With another time on their sources, .pyc files would be stale.
            os.utime(name, (member.mtime, member.mtime), dir_fd=parent)


def _add_hard_link(files: Files, original: str, parent: int, name: str) -> None:
    with files.entry(original, follow=False) as (original_parent, original_name):
        os.link(
            original_name,
            name,
            src_dir_fd=original_parent,
            dst_dir_fd=parent,
            follow_symlinks=False,
        )


def _add_file(content: IO[bytes], parent: int, name: str, mode: int) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
    with open(descriptor, "wb") as file:
        shutil.copyfileobj(content, file)
