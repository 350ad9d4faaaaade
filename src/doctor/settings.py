"""Doctor's checks of the configuration, the keys and the default model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..base.errors import ConfigError
from ..config import trust
from ..config.auth import auth_path, stored_keys
from ..config.keys import is_literal, without_secrets
from ..config.models.endpoints import configured
from ..config.models.model_config import KeySource, ModelConfig, default_model, keyed_names
from ..config.models.presets import SERVICES
from ..config.options import Options
from ..config.settings import CONFIG_VARIABLE, PROJECT_FOLDER, Settings, named_config
from ..core.model import ModelError
from ..providers.listing import address, is_listed, offered_models
from ..providers.local.server import INSTALL, is_installed
from ..sandbox.policy.definition import load_policy
from .findings import DoctorContext, Finding, command, edit, ok, problem, warning
from .models import not_listed, other_models

_STARTERS = {
    "ollama": "ollama serve",
    "vllm": "vllm serve MODEL",
    "llamacpp": "llama-server -m MODEL.gguf",
    "lmstudio": "lms server start",
}


def configuration(setup: DoctorContext) -> Iterator[Finding]:
    project = Path(setup.workspace, PROJECT_FOLDER, "config.toml")
    if (settings := setup.settings) is None:
        error, named = setup.settings_error, named_config()
        paths = filter(None, (setup.folders.config / "config.toml", project, named))
        wrong = min(paths, key=lambda path: f"{error}{path}".index(str(path)))
        if wrong == named and not wrong.exists():
            yield problem("environment", error, f"unset {CONFIG_VARIABLE}")
        else:
            yield problem("configuration", error, edit(wrong, error))
        return
    yield ok(", ".join(str(file.path) for file in settings.files) or "there is no config.toml")
    for notice in settings.notices:
        yield warning("configuration", notice.split("\n")[0], trust.trust_command(setup.workspace))
    try:
        load_policy(policy := settings.default_policy)
    except ConfigError as error:
        wrong = Path(policy) if os.path.exists(policy) else settings.file_of("policy").path
        yield problem("configuration", error, edit(wrong, error))
    for file in settings.files:
        if any(key[-1] == "api_key" and is_literal(text) for key, text in trust.values(file.data)):
            if file.path == project:
                text = f"{project} has a key that the agent can read. Move it to auth.json."
                yield warning("configuration", text, edit(project))
            elif _is_open(file.path):
                text = f"{file.path} has a key, and other users may read it."
                yield warning("environment", text, command("chmod", "600", file.path))


def _is_open(path: Path) -> bool:
    return os.path.exists(path) and bool(path.stat().st_mode & 0o077)


def keys(setup: DoctorContext) -> Iterator[Finding]:
    if _is_open(path := auth_path(setup.folders)):
        text = f"other users may read or change {path}."
        yield problem("environment", text, command("chmod", "600", path))
    try:
        stored = stored_keys(setup.folders)
    except ConfigError as error:
        yield problem("configuration", error, edit(path, error))
        return
    if (settings := setup.settings) is None:
        return
    choices = {name: ModelConfig(settings, *name.split("/", 1)) for name in keyed_names(settings)}
    if not any(choice.key_sources() for choice in choices.values()):
        yield ok("none is stored, set or configured")
    for name, choice in choices.items():
        sources = choice.key_sources()
        if faults := [*_unreadable([*sources[:1], *choice.headers().values()])]:
            yield from faults
        elif name in stored and name not in (*settings.provider_names, *SERVICES):
            text = f"auth.json has a key for {name}, which is no provider here."
            yield warning("configuration", text, command("oarlock", "auth", "logout", name))
        elif sources and not (choice.preset.key_of and name not in settings.providers):
            unused = ", ".join(source.place for source in sources[1:])
            yield ok(f"{name}: from {sources[0].place}" + f" (not {unused})" * bool(unused))


def _unreadable(sources: list[KeySource]) -> Iterator[Finding]:
    for source in sources:
        try:
            source.read()
        except ConfigError as error:
            if source.file is None:
                yield problem("environment", error, f"export {source.label}=KEY")
            elif unset := re.search(r"needs the variable (\w+)", str(error)):
                # It stops only a run on this provider, which the model's check reports.
                yield warning("environment", error, f"export {unset[1]}=KEY")
            else:
                yield warning("configuration", error, edit(source.file))


def model(setup: DoctorContext) -> Iterator[Finding]:
    if (settings := setup.settings) is None:
        return
    try:
        stored_keys(setup.folders)
    except ConfigError:
        return
    try:
        reference = default_model(settings, [], last_resort=not is_installed())
    except ConfigError as error:
        yield problem("configuration", str(error).split("\n")[0], "oarlock init")
        return
    if reference is None or reference == "local":
        yield _embedded(settings)
    else:
        yield _served(ModelConfig.of(settings, reference))
    yield from other_models(settings, reference)


def _embedded(settings: Settings) -> Finding:
    if not is_installed():
        if settings.model is None:
            return problem("configuration", "no model is configured.", "oarlock init")
        text = f"the embedded model is not installed; {INSTALL}."
        return problem("environment", text, INSTALL.split("`")[1])
    if settings.local.gguf and not os.path.isfile(settings.local.gguf):
        text = f"local.gguf names {settings.local.gguf}, which is not a file."
        return problem("configuration", text, edit(settings.file_of("local", "gguf").path))
    return ok("local: the embedded model's packages are installed (it was not started)")


def _served(choice: ModelConfig) -> Finding:
    settings, name = choice.settings, choice.provider
    sources = choice.key_sources()
    login = command("oarlock", "auth", "login", name)
    file = settings.file_of("providers", name).path if name in settings.providers else settings.path
    try:
        endpoint = configured(Options(), settings, name, choice.name, priced=False)
    except ConfigError as error:
        if unset := re.search(r"needs the variable (\w+)", str(error)):
            return problem("environment", error, f"export {unset[1]}=KEY")
        for variable in (choice.preset.url_variable, choice.preset.headers_variable):
            if variable and str(error).startswith(variable):
                return problem("environment", error, f"unset {variable}")
        if choice.address_remedy in str(error):
            return problem("environment", error, f"export {choice.address_variable}=VALUE")
        return problem("configuration", error, edit(file) if str(file) in str(error) else login)
    try:
        ids = [offered.id for offered in offered_models(endpoint)]
    except ModelError as error:
        match error.kind:
            case "auth":  # a stored key would not beat a model's own
                own = sources and sources[0].file and ".models." in sources[0].place
                return problem("configuration", error, edit(file) if own else login)
            case "tls":
                return problem("environment", error, "export SSL_CERT_FILE=CA.pem")
            case "network":
                probe = command("curl", "-v", without_secrets(endpoint.base_url))
                return problem("environment", error, _STARTERS.get(name, probe))
            case "not_found" if choice.preset.is_hosted and choice.fields.base_url is None:
                return ok(f"{choice.reference}: {address(endpoint.base_url)} answers, with no list")
            case "not_found":  # some servers have none
                return warning("configuration", error, edit(file))
            case "quota" | "rate_limit" | "server":
                return problem("provider", error, "oarlock models  # to choose another, or wait")
        return problem("configuration", error, edit(file))
    where = address(endpoint.base_url)
    if not choice.preset.lists_models:
        return ok(f"{choice.reference}: {where} answers, but its list cannot confirm the id")
    if is_listed(choice.id, ids):
        return ok(f"{choice.reference}: {where} answers, and lists it")
    text = not_listed(where, choice.id, ids)
    return warning("configuration", text, command("oarlock", "init", "--refresh", "--preset", name))
