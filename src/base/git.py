"""This is the one way to run git: with no hooks, no prompts, a chosen environment and a time limit.

A repository's own configuration can name programs for git to run. So on the host, run git only
in repositories that no agent has had. For any other, pass `git_command(...)` to a sandbox.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from .errors import OarlockError
from .startup import lazy_regex
from .text import one_line

DEFAULT_SECONDS = 3600  # enough to clone a large repository

_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")
# Git sets these for a hook. If Oarlock runs from one, they point at the wrong repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_INHERITED = lazy_regex(r"PATH|TMPDIR|SSL_CERT_\w+|GIT_SSL_CA\w+|(?i:(https?|all|no)_proxy)")
_CA_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

GitFailure = Literal["failed", "not_installed", "timed_out"]


class GitError(OarlockError):
    """Git failed, could not start, or ran out of time. `output` is all that it printed, or why."""

    kind = "git"

    def __init__(self, command: str, output: str, reason: GitFailure = "failed") -> None:
        super().__init__(f"git {command} failed: {one_line(output, 400)}")
        self.output = output
        self.reason = reason


def git_command(*arguments: str) -> list[str]:
    """Return the command line that runs git without hooks."""
    return ["git", *_NO_HOOKS, *arguments]


def as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that give git `settings`. Other users can read only its arguments."""
    if not settings:
        return {}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    return variables


def user_environment(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return an environment in which git has the user's configuration and credentials."""
    return {name: value for name, value in environ.items() if name not in _REPOSITORY_VARIABLES}


def isolated_environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Return an environment in which git has `settings`, the proxy and the certificates, only.

    The user's own configuration could rewrite an address, or lend a credential that may write.
    """
    environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    for name in _CA_BUNDLE_VARIABLES:
        if os.environ.get(name):
            environment.setdefault("GIT_SSL_CAINFO", os.environ[name])
    environment["GIT_CONFIG_GLOBAL"] = os.devnull
    environment["GIT_CONFIG_NOSYSTEM"] = "1"
    environment["LC_ALL"] = "C"  # callers read git's messages
    return environment | as_variables(settings)


class Git(NamedTuple):
    """This runs git in one folder, and never in a repository that is merely above that folder.

    Git gets a session of its own, so neither it nor ssh can ask for a password on the terminal.
    """

    folder: str | Path
    environment: Mapping[str, str]  # from `user_environment` or `isolated_environment`
    seconds: float = DEFAULT_SECONDS

    def run_blocking(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a subcommand, which is the first argument. Return its stdout, or raise GitError."""
        try:
            done = subprocess.run(
                self._command(arguments),
                input=stdin,
                capture_output=True,
                check=False,
                env=self._variables(),
                start_new_session=True,
                timeout=self.seconds,
            )
        except OSError as error:
            raise _not_started(arguments[0], error) from None
        except subprocess.TimeoutExpired:
            raise self._timed_out(arguments[0]) from None
        return _stdout(arguments[0], done)

    async def run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Do as `run_blocking` does, in Trio. Cancelling this ends git."""
        import trio

        try:
            with trio.fail_after(self.seconds):
                done = await trio.run_process(
                    self._command(arguments),
                    stdin=stdin or subprocess.DEVNULL,
                    capture_stdout=True,
                    capture_stderr=True,
                    check=False,
                    env=self._variables(),
                    start_new_session=True,
                )
        except OSError as error:
            raise _not_started(arguments[0], error) from None
        except trio.TooSlowError:
            raise self._timed_out(arguments[0]) from None
        return _stdout(arguments[0], done)

    def _command(self, arguments: Sequence[str]) -> list[str]:
        return git_command("-C", str(self.folder), *arguments)

    def _variables(self) -> dict[str, str]:
        return {
            **self.environment,
            "GIT_CEILING_DIRECTORIES": str(Path(self.folder).absolute().parent),
            "GIT_TERMINAL_PROMPT": "0",
        }

    def _timed_out(self, command: str) -> GitError:
        return GitError(command, f"it did not finish in {self.seconds:g} s.", "timed_out")


def _not_started(command: str, error: OSError) -> GitError:
    if isinstance(error, FileNotFoundError):
        return GitError(command, "git is not installed. Install it.", "not_installed")
    return GitError(command, f"it could not start: {error.strerror}.")


def _stdout(command: str, done: subprocess.CompletedProcess[bytes]) -> bytes:
    if done.returncode != 0:
        raise GitError(command, (done.stderr + done.stdout).decode(errors="replace"))
    return done.stdout
