"""Files, as a sandbox's own shell sees them. Every method blocks, and raises OSError.

Paths are resolved by the kernel within the sandbox's root, so no symlink leads out of it.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

from .inside import kernel
from .paths import ALIAS, MAX_LINKS, in_workspace

_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10
_REOPEN = "/proc/self/fd/{}"


def _error(number: int, text: str | None = None) -> OSError:
    return OSError(number, text or os.strerror(number))


@contextlib.contextmanager
def _closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def without_privilege() -> Iterator[None]:
    """Make root's thread handle file modes, as root's shell does inside."""
    held = kernel.capabilities()
    kernel.set_capabilities(bytes(4) + held[4:12] + bytes(4) + held[16:])
    try:
        yield
    finally:
        kernel.set_capabilities(held)


class Files:
    def __init__(
        self,
        root: int,
        workspace: str,
        allows: Callable[[str, bool], bool] | None = None,
        home: str = "",
    ) -> None:
        """`allows(real_path, changing)` stands in for the mounts, where there are none."""
        self.workspace = self.start = workspace  # relative paths begin at `start`
        self._allows = allows
        self._root = root
        self._home = home

    def absolute(self, path: str) -> str:
        if "\0" in path:
            raise _error(errno.EINVAL, "A path cannot contain NUL")
        if self._home and path.partition("/")[0] == "~":
            return self._home + path[1:]
        return in_workspace(os.path.join(self.start, path), self.workspace)

    def may_read(self, real: str) -> bool:
        return self._allows is None or self._allows(real, False)

    def _check(self, real: str, changing: bool) -> None:
        if self._allows and not self._allows(real, changing):
            raise _error(errno.EACCES)

    def real_path(self, path: str) -> str:
        with self._find(path) as (_, real):
            return real

    def stat(self, path: str) -> os.stat_result:
        with self._find(path) as (found, _):
            return os.fstat(found)

    def open(self, path: str) -> BinaryIO:
        """A regular file, for reading."""
        with self._find(path) as (found, _):
            _require_regular(os.fstat(found))
            return open(_REOPEN.format(found), "rb")

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    @contextlib.contextmanager
    def folder(self, path: str) -> Iterator[int]:
        """A descriptor to list. Open its entries with O_NOFOLLOW, or the host resolves them."""
        with (
            self._find(path) as (found, _),
            _closing(os.open(_REOPEN.format(found), os.O_RDONLY | os.O_DIRECTORY)) as listing,
        ):
            yield listing

    def write(self, path: str, data: bytes) -> None:
        """Create or replace a file, through symlinks. A failure leaves the old one whole."""
        with self.entry(path, follow=True) as (parent, name):
            try:
                old = os.stat(name, dir_fd=parent, follow_symlinks=False)
            except FileNotFoundError:
                return _replace(parent, name, data, None)
            _require_regular(old)
            with _closing(os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=parent)) as file:
                # A rename would part a file from its other hard links, or from its mount.
                if old.st_nlink == 1 and not kernel.is_mount_point(parent, f"/{name}"):
                    try:
                        return _replace(parent, name, data, file)
                    except OSError as error:
                        # Its folder or its owner is not ours.
                        if error.errno not in _ONLY_IN_PLACE:
                            raise
                return _overwrite(file, data)

    def delete(self, path: str) -> None:
        """Remove a file, a symlink (not its target) or an empty folder."""
        with self.entry(path.rstrip("/"), follow=False) as (parent, name):
            # The kernel protects a mount point only from those in its own namespace. From
            # here, unlinking one would work, and take its guard away.
            if kernel.is_mount_point(parent, f"/{name}"):
                raise _error(errno.EBUSY)
            try:
                os.unlink(name, dir_fd=parent)
            except IsADirectoryError:
                os.rmdir(name, dir_fd=parent)

    @contextlib.contextmanager
    def _find(self, path: str, check: bool = True) -> Iterator[tuple[int, str]]:
        how = struct.pack(
            "3Q", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS
        )
        for attempts_left in reversed(range(100)):
            try:
                found = kernel.call("openat2", self._root, self.absolute(path), how, len(how))
                break
            except BlockingIOError:  # a rename, anywhere, while `..` was being resolved
                if not attempts_left:
                    raise
        with _closing(found):
            real = os.readlink(_REOPEN.format(found))
            if real.split("/")[1] == "proc":  # read from here, it would describe the host process
                raise _error(errno.EACCES, "File tools do not open /proc")
            if check:
                self._check(real, False)
            yield found, real

    @contextlib.contextmanager
    def entry(self, path: str, follow: bool) -> Iterator[tuple[int, str]]:
        """The folder that holds what is about to be changed, and its name there."""
        for _ in range(MAX_LINKS):
            folder, name = os.path.split(self.absolute(path))
            if name in ("", ".", ".."):
                raise _error(errno.EISDIR)
            if follow:
                self.make_folder(folder)
            with self._find(folder, check=False) as (parent, real):
                try:
                    content = os.readlink(name, dir_fd=parent) if follow else None
                except OSError:
                    content = None
                if content is None:
                    self._check(os.path.join(real, name), True)
                    yield parent, name
                    return
            path = os.path.join(real, content)
        raise _error(errno.ELOOP)

    def make_folder(self, path: str) -> None:
        try:
            with self._find(path, check=False):
                return
        except FileNotFoundError:
            self.make_folder(os.path.dirname(path))
        with self.entry(path, follow=False) as (parent, name):
            os.mkdir(name, dir_fd=parent)


@contextlib.contextmanager
def rooted_at(folder: str) -> Iterator[Files]:
    """A host folder as the root: `/a` is `a` in it, and no symlink leads out of it."""
    with _closing(os.open(folder, os.O_PATH | os.O_DIRECTORY)) as root:
        yield Files(root, ALIAS)  # the alias then stands for itself


_ONLY_IN_PLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL)


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise _error(errno.EISDIR)
    if not stat.S_ISREG(status.st_mode):
        raise _error(errno.EACCES, "Not a regular file")


def _write_at(file: int, data: bytes, offset: int) -> None:
    view = memoryview(data)
    while view:
        written = os.pwrite(file, view, offset)
        view, offset = view[written:], offset + written


def _replace(parent: int, name: str, data: bytes, old: int | None) -> None:
    temporary = f".oarlock-{os.urandom(6).hex()}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with _closing(os.open(temporary, flags, 0o666 if old is None else 0o600, dir_fd=parent)) as new:
        try:
            _write_at(new, data, 0)
            if old is not None:
                _copy_attributes(old, new)
                os.fsync(new)
            os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            os.unlink(temporary, dir_fd=parent)
            raise


def _copy_attributes(old: int, new: int) -> None:
    status = os.fstat(old)
    os.fchown(new, status.st_uid, status.st_gid)
    os.fchmod(new, stat.S_IMODE(status.st_mode))
    with contextlib.suppress(OSError):  # not every file system has them
        for attribute in os.listxattr(old):
            os.setxattr(new, attribute, os.getxattr(old, attribute))


def _overwrite(file: int, data: bytes) -> None:
    with open(file, "rb", closefd=False) as reader:
        before = reader.read()
    try:
        # The part that needs new space goes first, so a full disk stops us before any harm.
        _write_at(file, data[len(before) :], len(before))
        _write_at(file, data[: len(before)], 0)
        os.ftruncate(file, len(data))
    except OSError:
        os.ftruncate(file, len(before))
        _write_at(file, before, 0)
        raise
