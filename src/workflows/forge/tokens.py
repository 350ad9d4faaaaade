"""A forge's two tokens, each in a file of its own.

Not in auth.json, which every session reads, and not in the environment, which children inherit.
A label beside each says which address it is for, so the write token can be checked unread.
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
_FORMAT = 1


def token_path(folders: Folders, site: Site, role: Role) -> Path:
    return folders.config / "repo-tokens" / f"{site.name}.{role}"


def login_command(site: Site, role: Role) -> str:
    return f"oarlock repo login {site.name}" + " --write" * (role == "write")


def store_token(folders: Folders, site: Site, role: Role, token: str) -> None:
    if not (token := header_value(token, "the token")):
        raise ConfigError("the token is empty, so nothing was stored. Give it again.")
    digest, path = hashlib.sha256(token.encode()).hexdigest(), token_path(folders, site, role)
    with locked_folder(path.parent):
        if _label(folders, site, "read" if role == "write" else "write").get("sha256") == digest:
            raise ConfigError("reading and writing need separate tokens. Make a second one.")
        _label_path(path).unlink(missing_ok=True)  # a crash must not leave it with the old address
        write_atomically(path, token.encode())
        label = {"format": _FORMAT, "url": site.url, "sha256": digest}
        write_atomically(_label_path(path), json.dumps(label).encode())


def require_token(folders: Folders, site: Site, role: Role) -> None:
    """Raises ConfigError unless there is one for this very address. It reads no token."""
    remedy, label = f"Run `{login_command(site, role)}`.", _label(folders, site, role)
    if not (label and token_path(folders, site, role).is_file()):
        raise ConfigError(f"{site.name} has no {role} token. {remedy}")
    if label.get("url") != site.url:
        raise ConfigError(
            f"the {role} token of {site.name} is for {label.get('url')}, not {site.url}. {remedy}"
        )


def read_token(folders: Folders, site: Site) -> str | None:
    """None if none is stored: what is public can be read without."""
    if not token_path(folders, site, "read").exists():
        return None
    return load_token(folders, site, "read")


def load_token(folders: Folders, site: Site, role: Role) -> str:
    require_token(folders, site, role)
    path = token_path(folders, site, role)
    try:
        return header_value(path.read_text("utf-8", "replace"), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}. Check its owner.") from None


def _label_path(token: Path) -> Path:
    return token.with_name(f"{token.name}.json")


def _label(folders: Folders, site: Site, role: Role) -> Json:
    try:
        label = json.loads(_label_path(token_path(folders, site, role)).read_bytes())
    except (OSError, ValueError):
        return {}
    return label if isinstance(label, dict) and label.get("format") == _FORMAT else {}
