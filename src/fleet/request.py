"""What a batch is asked to do, and how it tells of its progress."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from attrs import frozen

from ..base.errors import ConfigError, require_choice
from ..config.options import Options
from ..core.messages import Json
from .tasks.task import OWN_FILES


@frozen(kw_only=True)
class BatchRequest:
    """Each field is a flag of `oarlock batch`. `options` has those that it shares with `run`."""

    tasks: Path
    out: Path
    options: Options
    models: tuple[str, ...] = ()
    jobs: int = 8
    commands: int | None = None
    repeat: int = 1
    engine: str = "local"
    setup: str | None = None
    setup_policy: str | None = None
    grade_only: bool = False
    keep: bool = False
    retry_failed: bool = False
    retry_errors: bool = False
    predictions: Path | None = None
    events: bool = False

    def __attrs_post_init__(self) -> None:
        require_choice("--engine", self.engine, ("local", "ray"))
        counts = {"-j": self.jobs, "--max-commands": self.commands, "--repeat": self.repeat}
        for flag, value in counts.items():
            if value is not None and value < 1:
                raise ConfigError(f"{flag} is {value}; it must be 1 or more")
        if self.keep and self.engine != "local":
            raise ConfigError("--keep would leave the copies on other machines. Use the patches.")
        if self.options.on_ask == "park":
            raise ConfigError("a task cannot be parked, as its copy goes. Use --on-ask wait.")
        own = (self.tasks, *(self.out / name for name in OWN_FILES))
        if self.predictions and self.predictions.resolve() in [path.resolve() for path in own]:
            raise ConfigError(f"--predictions would overwrite {self.predictions}. Name a new file.")
        folder = self.predictions and self.predictions.resolve().parent
        if folder and not folder.is_dir() and folder != self.out.resolve():
            raise ConfigError(f"--predictions: {folder} is not a folder. Make it first.")


class BatchListener(Protocol):
    def notice(self, text: str) -> None: ...

    def began(self, total: int, left: int) -> None: ...

    def started(self, id: str) -> None: ...

    def ended(self, id: str, result: Json | None) -> None:
        """With no result if the batch was stopped first."""

    async def events(self, lines: bytes) -> None: ...
