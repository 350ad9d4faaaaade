"""Unpacking an OCI or `docker save` archive into a folder that a policy can name as `root`.

The archive is not trusted. Every path is resolved by the kernel within the new folder, so no
name or symlink leads out of it. Devices, owners and set-id bits are left out.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import re
import shutil
import stat
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import IO, Any

from ...base.errors import ConfigError
from ...base.text import one_line
from ..files import Files, rooted_at
from ..paths import ancestors

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_BLOB = re.compile(r"blobs/(sha256|sha512)/([0-9a-f]+)")
_ZSTD = b"\x28\xb5\x2f\xfd"
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"


def import_image(archive: Path, target: Path) -> dict[str, str]:
    """Returns the image's own environment. On a failure, nothing is left at `target`."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ConfigError(f"{target} exists and is not empty. Name a new folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            tarfile.open(archive) as tar,
            tempfile.TemporaryDirectory(dir=target.parent) as staging,
        ):
            config, layers = _manifest(tar)
            os.mkdir(root := f"{staging}/root")
            with rooted_at(root) as files:
                for name in layers:
                    _apply_layer(files, _blob(tar, name))
            variables = (json.load(_blob(tar, config)).get("config") or {}).get("Env") or []
            os.rename(root, target)
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        tarfile.TarError,
        zlib.error,
    ) as error:
        problem = one_line(str(error))
        raise ConfigError(
            f"cannot import {archive}: {problem}. Make one with `docker save` or `podman save`."
        ) from error
    return dict(entry.partition("=")[::2] for entry in variables)


def _blob(tar: tarfile.TarFile, name: str) -> IO[bytes]:
    members = {os.path.normpath(member.name): member for member in tar}
    if not (name in members and (file := tar.extractfile(members[name]))):
        raise ValueError(f"it has no {name}")
    if digest := _BLOB.fullmatch(name):
        if hashlib.file_digest(file, digest[1]).hexdigest() != digest[2]:  # type: ignore[call-overload]
            raise ValueError(f"{name} is damaged")
        file.seek(0)
    return file


def _manifest(tar: tarfile.TarFile) -> tuple[str, list[str]]:
    """The names of the image's configuration and of its layers, lowest first."""
    if "manifest.json" in map(os.path.normpath, tar.getnames()):
        image = _only(json.load(_blob(tar, "manifest.json")))
        return image["Config"], image["Layers"]
    document = json.load(_blob(tar, "index.json"))
    ours = _ARCHITECTURES.get(platform.machine(), platform.machine())
    while entries := document.get("manifests"):
        fitting = [e for e in entries if e.get("platform", {}).get("architecture", ours) == ours]
        document = json.load(_blob(tar, _blob_name(_only(fitting))))
    return _blob_name(document["config"]), [_blob_name(layer) for layer in document["layers"]]


def _only(images: list[Any]) -> Any:
    if len(images) != 1:
        raise ValueError(f"it holds {len(images)} images for this machine, not one")
    return images[0]


def _blob_name(descriptor: dict[str, str]) -> str:
    if not _BLOB.fullmatch(name := "blobs/" + descriptor["digest"].replace(":", "/")):
        raise ValueError(f"{descriptor['digest']!r} is not a digest")
    return name


def _apply_layer(files: Files, blob: IO[bytes]) -> None:
    if blob.read(4) == _ZSTD and "zst" not in tarfile.TarFile.OPEN_METH:
        raise ValueError("its layers use zstd, which needs Python 3.14; save it with gzip")
    blob.seek(0)
    added: set[str] = set()  # a whiteout hides only what lower layers brought
    with tarfile.open(fileobj=blob, mode="r|*") as layer:
        for member in layer:
            folder, name = os.path.split(path := _inside(member.name))
            if not name:
                continue
            files.make_folder(folder)
            if name == _OPAQUE:
                _clear(files, folder, added)
            elif not name.startswith(_WHITEOUT):
                _add(files, layer, member, path)
                added.update(ancestors(path))
            elif (hidden := os.path.join(folder, name.removeprefix(_WHITEOUT))) not in added:
                with files.entry(hidden, follow=False) as entry:
                    _remove(*entry)
            else:
                with files.entry(hidden, follow=False) as entry:
                    if _is_folder(*entry):
                        _clear(files, hidden, added)


def _inside(name: str) -> str:
    if ".." in name.split("/"):
        raise ValueError(f"the path {name!r} leaves the image")
    return os.path.normpath("/" + name.lstrip("/"))


def _is_folder(parent: int, name: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
    return False


def _remove(parent: int, name: str) -> None:
    if _is_folder(parent, name):
        shutil.rmtree(name, dir_fd=parent)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)


def _clear(files: Files, folder: str, keep: set[str]) -> None:
    with files.folder(folder) as parent:
        for name in os.listdir(parent):
            if (path := os.path.join(folder, name)) not in keep:
                _remove(parent, name)
            elif _is_folder(parent, name):
                _clear(files, path, keep)


def _add(files: Files, layer: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    mode = member.mode & 0o755 | (0o700 if member.isdir() else 0o400)
    with files.entry(path, follow=False) as (parent, name):
        if member.isdir() and _is_folder(parent, name):
            return
        _remove(parent, name)
        if member.isdir():
            os.mkdir(name, mode, dir_fd=parent)
        elif member.issym():
            os.symlink(member.linkname, name, dir_fd=parent)
        elif member.islnk():
            with files.entry(_inside(member.linkname), follow=False) as (there, original):
                os.link(original, name, src_dir_fd=there, dst_dir_fd=parent, follow_symlinks=False)
        elif member.isfile() and (source := layer.extractfile(member)):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, mode, dir_fd=parent), "wb") as file:
                shutil.copyfileobj(source, file)
            os.utime(name, (member.mtime, member.mtime), dir_fd=parent)  # or .pyc files go stale
