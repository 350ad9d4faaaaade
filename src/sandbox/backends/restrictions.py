"""Why this host refuses a sandbox, and what its owner can do about that."""

from __future__ import annotations

import re
from pathlib import Path

APPARMOR_PROFILE = "bwrap-userns-restrict"
_LEAST_KERNEL = (5, 12)  # mount_setattr


def diagnose(root: Path = Path("/")) -> str:
    def read(path: str) -> str:
        try:
            return (root / path).read_text().strip()
        except OSError:
            return ""

    release = read("proc/sys/kernel/osrelease")
    if release.endswith("-Microsoft"):
        return "WSL1 has no user namespaces. Switch to WSL2: wsl --set-version DISTRO 2."
    if release and tuple(map(int, re.findall(r"\d+", release)[:2])) < _LEAST_KERNEL:
        return f"Linux {release} is too old. Upgrade to 5.12 or later."
    if read("proc/sys/user/max_user_namespaces") == "0":
        return "User namespaces are off. Run: sudo sysctl user.max_user_namespaces=15000."
    if read("proc/sys/kernel/unprivileged_userns_clone") == "0":
        return "Only root may make namespaces. Run: sudo sysctl kernel.unprivileged_userns_clone=1."
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        return (
            "This container (Docker or Podman) restricts user namespaces. Start it with "
            "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined."
        )
    if read("proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor restricts user namespaces (as on Ubuntu 24.04). To allow them for "
            f"/usr/bin/bwrap alone, run `{_profile_command(root)}`. Failing that, allow them for "
            "every program: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0."
        )
    return "User namespaces are not available here. Ask the host's owner to allow them."


def _profile_command(root: Path) -> str:
    """Ubuntu 24.04 ships the profile switched off, in a package. Later releases enable it."""
    enabled = f"/etc/apparmor.d/{APPARMOR_PROFILE}"
    if (root / enabled.lstrip("/")).exists():
        steps = ["apt install bubblewrap"]
    else:
        shipped = f"/usr/share/apparmor/extra-profiles/{APPARMOR_PROFILE}"
        steps = ["apt install bubblewrap apparmor-profiles", f"cp {shipped} {enabled}"]
    steps.append(f"apparmor_parser -r {enabled}")
    return " && ".join(f"sudo {step}" for step in steps)
