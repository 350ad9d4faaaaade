"""This module stores a forge's read token and write token, each in a file of its own.

They are not in auth.json, which every session reads, nor in the environment, which child
processes inherit. A metadata file beside each token says which address it is for, so that the
write token can be checked without being read.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Literal

from ...base.errors import ConfigError
from ...base.files import write_atomically
from ...base.folders import Folders
from ...base.locks import locked_folder
from ...config.keys import header_value
from ...core.messages import Json
from ..settings import Site

Role = Literal["read", "write"]
_OTHER_ROLE: dict[Role, Role] = {"read": "write", "write": "read"}
_FORMAT = 1


def token_path(folders: Folders, site: Site, role: Role) -> Path:
    return folders.config / "repo-tokens" / f"{site.name}.{role}"


def login_command(site: Site, role: Role) -> str:
    if role == "write":
        return f"oarlock repo login {site.name} --write"
    return f"oarlock repo login {site.name}"


def store_token(folders: Folders, site: Site, role: Role, token: str) -> None:
    """Store a token. Raise ConfigError if it is empty, or the same as the other role's."""
    token = header_value(token, "the token")
    if not token:
        raise ConfigError("the token is empty, so nothing was stored. Give it again.")
    digest = hashlib.sha256(token.encode()).hexdigest()
    path = token_path(folders, site, role)
    with locked_folder(path.parent):
        other = _read_metadata(token_path(folders, site, _OTHER_ROLE[role]))
        if other.get("sha256") == digest:
            raise ConfigError("reading and writing need separate tokens. Make a second one.")
        # This goes first, so that a crash cannot leave the new token with the old address.
        _metadata_path(path).unlink(missing_ok=True)
        write_atomically(path, token.encode())
        metadata = {"format": _FORMAT, "url": site.url, "sha256": digest}
        write_atomically(_metadata_path(path), json.dumps(metadata).encode())


def require_token(folders: Folders, site: Site, role: Role) -> None:
    """Raise ConfigError unless a token is stored for this very address. The token is not read."""
    remedy = f"Run `{login_command(site, role)}`."
    path = token_path(folders, site, role)
    metadata = _read_metadata(path)
    if not metadata or not path.is_file():
        raise ConfigError(f"{site.name} has no {role} token. {remedy}")
    stored_url = metadata.get("url")
    if stored_url != site.url:
        raise ConfigError(
            f"the {role} token of {site.name} is for {stored_url}, not {site.url}. {remedy}"
        )


def find_read_token(folders: Folders, site: Site) -> str | None:
    """Return the read token, or None if none is stored. Public repositories need none."""
    if not token_path(folders, site, "read").exists():
        return None
    return load_token(folders, site, "read")


def load_token(folders: Folders, site: Site, role: Role) -> str:
    """Return a token, or raise ConfigError."""
    require_token(folders, site, role)
    path = token_path(folders, site, role)
    try:
        return header_value(path.read_text("utf-8", "replace"), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check its owner.") from None


def _metadata_path(token_file: Path) -> Path:
    return token_file.with_name(f"{token_file.name}.json")


def _read_metadata(token_file: Path) -> Json:
    """Return a token's metadata. It is empty if the file is missing or not understood."""
    try:
        metadata = json.loads(_metadata_path(token_file).read_bytes())
    except (OSError, ValueError):
        return {}
    if isinstance(metadata, dict) and metadata.get("format") == _FORMAT:
        return metadata
    return {}
