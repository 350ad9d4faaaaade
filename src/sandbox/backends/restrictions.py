"""This module finds out why a host refuses a sandbox, and what its owner can do about that."""

from __future__ import annotations

import re
from pathlib import Path

APPARMOR_PROFILE = "bwrap-userns-restrict"
_OLDEST_KERNEL = (5, 12)  # the first with mount_setattr


def diagnose(root: Path = Path("/")) -> str:
    """Return the likely cause and its remedy, for the host whose files are under `root`."""
    release = _sysctl(root, "kernel/osrelease")
    if release.endswith("-Microsoft"):
        return "WSL1 has no user namespaces. Switch to WSL2: wsl --set-version DISTRO 2."
    if release and _major_and_minor(release) < _OLDEST_KERNEL:
        return f"Linux {release} is too old. Upgrade to 5.12 or later."
    if _sysctl(root, "user/max_user_namespaces") == "0":
        return "User namespaces are off. Run: sudo sysctl user.max_user_namespaces=15000."
    if _sysctl(root, "kernel/unprivileged_userns_clone") == "0":
        return "Only root may make namespaces. Run: sudo sysctl kernel.unprivileged_userns_clone=1."
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return (
            "This container (Docker or Podman) restricts user namespaces. Start it with "
            "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined."
        )
    if _sysctl(root, "kernel/apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor restricts user namespaces (as on Ubuntu 24.04). To allow them for "
            f"/usr/bin/bwrap alone, run `{_profile_command(root)}`. Failing that, allow them for "
            "every program: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0."
        )
    return "User namespaces are not available here. Ask the host's owner to allow them."


def _sysctl(root: Path, name: str) -> str:
    """Return a kernel setting, or "" if this kernel does not have it."""
    try:
        return (root / "proc/sys" / name).read_text().strip()
    except OSError:
        return ""


def _major_and_minor(release: str) -> tuple[int, ...]:
    numbers = re.findall(r"\d+", release)
    return tuple(map(int, numbers[:2]))


def _profile_command(root: Path) -> str:
    """Return the shell command that enables AppArmor's profile for bwrap.

    Ubuntu 24.04 ships the profile switched off, in a package. Later releases enable it.
    """
    enabled = f"/etc/apparmor.d/{APPARMOR_PROFILE}"
    if (root / enabled.lstrip("/")).exists():
        steps = ["apt install bubblewrap"]
    else:
        shipped = f"/usr/share/apparmor/extra-profiles/{APPARMOR_PROFILE}"
        steps = ["apt install bubblewrap apparmor-profiles", f"cp {shipped} {enabled}"]
    steps.append(f"apparmor_parser -r {enabled}")
    return " && ".join(f"sudo {step}" for step in steps)
