"""config.toml, in all its layers. docs/configuration.md is the reference."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from attrs import Factory, evolve, field

from ..base.errors import ConfigError, suggest
from ..base.folders import Folders
from ..base.values import frozen
from ..core.messages import Tokens
from ..sandbox.policy.definition import BUILT_IN
from .keys import is_header_name
from .layers import merged, origin
from .mcp_servers import McpServer, server_faults, server_gaps
from .models.presets import NO_PRESET, PRESETS, Preset
from .options import APIS, parse_window
from .urls import url_fault as url_fault

if TYPE_CHECKING:
    from ..base.tomlfile import Key, TomlFile

CONFIG_VARIABLE = "OARLOCK_CONFIG"
PROJECT_FOLDER = ".oarlock"
SKILLS_FOLDER = ".agents/skills"  # in a project, and in the home folder
_INTERNAL = {"internal": True}
# These parts of a request carry the conversation, or decide how its reply is read.
_RESERVED_IN_BODY = ("messages", "input", "contents", "stream")


@frozen
class Price:
    """In US dollars for a million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def of(self, tokens: Tokens) -> float:
        parts = ((tokens.cached, self.cached), (tokens.cache_write, self.cache_write))
        extra = sum(count * (rate - self.input) for count, rate in parts if rate is not None)
        return (tokens.prompt * self.input + tokens.completion * self.output + extra) / 1e6


@frozen
class Fields:
    """What a provider sets for all its models, and a model for itself. None: not set here."""

    base_url: str | None = field(default=None, repr=False)
    api: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(factory=dict, repr=False)
    timeout: float | None = None
    retries: int | None = None
    context_window: int | None = field(default=None, converter=parse_window)
    output_limit: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    extra_body: dict[str, Any] = field(factory=dict, repr=False)
    reasoning: bool | None = None
    input: tuple[Literal["text", "image"], ...] | None = None
    price: Price | None = None


@frozen
class ModelSettings(Fields):
    id: str | None = None  # makes the model's key an alias


@frozen
class ProviderSettings(Fields):
    models: dict[str, ModelSettings] = Factory(dict)


@frozen
class LocalSettings:
    gguf: str | None = None
    threads: int | None = None
    temperature: float | None = None


@frozen
class Settings:
    model: str | None = None
    instructions: str = ""
    policy: str | None = None
    providers: dict[str, ProviderSettings] = Factory(dict)  # as configured, without the presets
    local: LocalSettings = LocalSettings()
    keys: dict[str, str] = Factory(dict)  # the terminal UI's, by action
    scoped_models: tuple[str, ...] = ()
    mcp: dict[str, McpServer] = Factory(dict)
    extensions: tuple[str, ...] = ()  # the packages that ought to be installed
    notes: tuple[str, ...] = ()  # the workspaces that have the bundled skills
    notices: tuple[str, ...] = field(default=(), metadata=_INTERNAL)
    folders: Folders = field(factory=Folders.find, metadata=_INTERNAL)
    files: tuple[Any, ...] = field(default=(), metadata=_INTERNAL)  # TomlFiles; the last one wins
    # A project's policy as it was trusted. An agent could change the file before it is read.
    policy_content: bytes | None = field(default=None, metadata=_INTERNAL)

    @property
    def path(self) -> Path:
        """The user's own file, which need not exist."""
        return self.folders.config / "config.toml"

    @property
    def default_policy(self) -> str | Path:
        if self.policy is None or self.policy in BUILT_IN:
            return self.policy or "default"
        return self.file_of("policy").beside(self.policy)

    @property
    def provider_names(self) -> list[str]:
        return list(dict.fromkeys((*self.providers, *PRESETS)))

    def preset(self, provider: str) -> Preset:
        """Return the preset that supplies the provider's defaults, or else NO_PRESET."""
        preset = PRESETS.get(provider, NO_PRESET)
        if preset.gives_way and self.providers.get(provider, ProviderSettings()).base_url:
            return NO_PRESET
        return preset

    def file_of(self, *key: str | int) -> TomlFile:
        return origin(self.files, key)


def load_settings(folders: Folders, workspace: str) -> Settings:
    """Raises ConfigError, naming the file, the line and the key."""
    own, named = folders.config / "config.toml", named_config()
    if not (may_exist(own) or named or os.path.lexists(Path(workspace, PROJECT_FOLDER))):
        return Settings(folders=folders)

    from .trust import project_layer

    project, contents, notices = project_layer(folders, workspace)
    settings = layered(folders, project, workspace=workspace)
    content = contents.get(str(settings.default_policy))
    return evolve(settings, notices=notices, policy_content=content)


def layered(
    folders: Folders, project: TomlFile | None, own: TomlFile | None = None, workspace: str = ""
) -> Settings:
    """`own` stands in for the user's file."""
    from ..base.tomlfile import TomlFile

    if own is None and may_exist(path := folders.config / "config.toml"):
        own = TomlFile(path)
    if (named := named_config()) and not os.path.exists(named):
        raise ConfigError(f"{CONFIG_VARIABLE} names {named}, which does not exist. Correct it.")
    files = [*filter(None, (own, project)), *([TomlFile(named)] if named else [])]
    settings = _combine(folders, files)
    if any(_gaps(settings)):
        from .extension_sources import any_extension

        # An extension's provider may fill them. `with_providers` decides, once it is loaded.
        if not any_extension(folders, project.path.parents[1] if project else workspace):
            _require_no_gaps(settings)
    return settings


def with_providers(settings: Settings, provided: Sequence[TomlFile]) -> Settings:
    """`provided` go beneath all other layers. Raises ConfigError."""
    if provided:
        combined = _combine(settings.folders, [*provided, *settings.files])
        settings = evolve(settings, providers=combined.providers, files=combined.files)
    _require_no_gaps(settings)
    return settings


def _require_no_gaps(settings: Settings) -> None:
    for key, problem in _gaps(settings):
        raise settings.file_of(*key).error(key, problem)


def may_exist(path: Path) -> bool:
    """A file in a folder that cannot be read is an error, not a file to do without."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def named_config() -> Path | None:
    name = os.environ.get(CONFIG_VARIABLE)
    return Path(os.path.abspath(os.path.expanduser(name))) if name else None


def checked(file: TomlFile) -> Settings:
    """One layer alone. Raises ConfigError."""
    settings = file.structure(Settings)
    for key, problem in _faults(settings):
        raise file.error(key, problem)
    return settings


def _combine(folders: Folders, files: Sequence[TomlFile]) -> Settings:
    from ..base.tomlfile import structure

    for file in files:  # a mistake counts even where another layer covers it up
        settings = checked(file)
    if len(files) != 1:
        settings = structure(merged(files), Settings)
    settings = evolve(settings, folders=folders, files=tuple(files))
    for key, problem in server_gaps(settings.mcp):
        raise settings.file_of(*key).error(key, problem)
    if gguf := settings.local.gguf:
        gguf = str(settings.file_of("local", "gguf").beside(gguf))
        settings = evolve(settings, local=evolve(settings.local, gguf=gguf))
    return settings


def _faults(settings: Settings) -> Iterator[tuple[Key, str]]:
    """What is wrong in one file, whatever the others hold."""
    for key, path in ((("policy",), settings.policy), (("local", "gguf"), settings.local.gguf)):
        if path is not None and (not path.strip() or "\0" in path):
            yield key, "this is not a path; correct or remove it"
    yield from server_faults(settings.mcp)
    for name, provider in settings.providers.items():
        if problem := name_fault(name):
            yield ("providers", name), problem
        yield from _field_faults(("providers", name), provider)
        for alias, model in provider.models.items():
            yield from _field_faults(("providers", name, "models", alias), model)
            target = provider.models.get(model.id or "", model)
            if model.id is not None and not model.id.strip():
                yield ("providers", name, "models", alias, "id"), "is empty; correct or remove it"
            elif target.id not in (None, model.id):
                problem = f"{model.id!r} is an alias itself; write {target.id!r}"
                yield ("providers", name, "models", alias, "id"), problem


def _field_faults(key: Key, fields: Fields) -> Iterator[tuple[Key, str]]:
    if fields.api is not None and fields.api not in APIS:
        yield (*key, "api"), f"unknown API {fields.api!r}; {suggest(fields.api, APIS)}"
    if fields.base_url is not None and (problem := url_fault(fields.base_url)):
        yield (*key, "base_url"), problem
    if not all(map(is_header_name, fields.headers)):
        yield (*key, "headers"), 'a name has a space or a colon; write { X-Name = "value" }'
    for name in ("timeout", "max_tokens", "output_limit"):
        if (value := getattr(fields, name)) is not None and not value > 0:
            yield (*key, name), "must be more than 0"
    numbers: dict[Key, float | None] = {
        (n,): getattr(fields, n) for n in ("retries", "temperature")
    }
    if fields.price:
        rates = ("input", "output", "cached", "cache_write")
        numbers |= {("price", name): getattr(fields.price, name) for name in rates}
    for below, value in numbers.items():
        if value is not None and not 0 <= value < 1e9:
            yield (*key, *below), "must be 0 or more, and under a billion"
    yield from _extra_body_faults((*key, "extra_body"), fields.extra_body)


def _extra_body_faults(key: Key, extra_body: dict[str, Any]) -> Iterator[tuple[Key, str]]:
    for name, value in extra_body.items():
        if name in _RESERVED_IN_BODY:
            yield (*key, name), "Oarlock sets this part of a request itself; remove it"
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            yield (*key, name), "JSON has no dates, inf or nan; write a string or a finite number"


def _gaps(settings: Settings) -> Iterator[tuple[Key, str]]:
    """What no layer has supplied."""
    for name, provider in settings.providers.items():
        if provider.base_url is None and name not in PRESETS:
            import difflib

            near = difflib.get_close_matches(name.lower(), PRESETS, n=1)
            remedy = "".join(f", or did you mean the preset {preset!r}?" for preset in near)
            yield ("providers", name, "base_url"), f"this key is required; add it{remedy}"
    if settings.model is not None and (problem := model_fault(settings.model, settings)):
        yield ("model",), problem


def name_fault(name: str) -> str:
    if name.strip() and name.isprintable() and "/" not in name:
        return ""
    return "a provider's name cannot be empty or have a / in it; choose another"


def model_fault(model: str, settings: Settings) -> str:
    provider, _, id = model.partition("/")
    if model == "local" or (id.strip() and provider in settings.provider_names):
        return ""
    if provider in settings.provider_names:
        return f"{model!r} is a provider; write {provider}/ID. See `oarlock models {provider}`"
    if not id:
        return f"{model!r} is not a model; write PROVIDER/ID or local, or add --base-url"
    remedy = suggest(provider, settings.provider_names)
    remedy += "" if remedy.endswith("?") else "."
    return (
        f"unknown provider {provider!r}; {remedy} Or add [providers.{provider}] to {settings.path}"
    )
