"""The environment that commands start with: a few harmless variables, and the policy's."""

from __future__ import annotations

from collections.abc import Mapping

from .policy.definition import Policy

_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ALWAYS = ("LANG", "LANGUAGE", "LC_*", "TZ", "USER", "LOGNAME")
_TOOLCHAINS = (
    *("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR"),
    *("RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT", "JAVA_HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
}


def environment(
    policy: Policy, host: Mapping[str, str], home: str, extra: Mapping[str, str]
) -> dict[str, str]:
    inherited = _ALWAYS if policy.filesystem.root else _ALWAYS + _TOOLCHAINS
    return {
        "PATH": _IMAGE_PATH,
        "LANG": "C.UTF-8",
        "HOME": home,
        **_UNATTENDED,
        **_passed(host, inherited),
        **extra,
        **_passed(host, policy.environment.pass_),
        **policy.environment.set,
    }


def _passed(host: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    prefixes = tuple(name[:-1] for name in names if name.endswith("*"))
    return {name: host[name] for name in host if name in names or name.startswith(prefixes)}
