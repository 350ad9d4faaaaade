"""Skills: folders with a SKILL.md, as agentskills.io specifies them."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from ...base.errors import RefusedError, suggest
from ...base.text import one_line, well_formed
from ...base.userfile import decode_prose, open_binary, prose_notice
from ...config.extension_sources import subfolders
from ...config.settings import PROJECT_FOLDER, Settings
from ...tools.tool import Tool, ToolContext, ToolError, ToolKind, ToolOutput
from ..discovery import skill_folders

BUNDLED = Path(__file__).with_name("bundled")
CALL = "/skill:"
_MAX_BYTES = 256_000
_LIMITS = {"name": 64, "description": 1024, "compatibility": 500}
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    body: str
    digest: str  # SHA-256 of SKILL.md
    folder: str  # with no link in it


def find_skills(settings: Settings, workspace: str, notices: list[str]) -> tuple[Skill, ...]:
    """Blocks."""
    *own, offered = skill_folders(settings.folders, workspace)
    tops = [BUNDLED] * is_notes(settings, workspace) + own
    found = [skill for top in tops for skill in _in_folder(top, _read, notices)]
    if subfolders(offered) and os.path.realpath(offered) not in map(os.path.realpath, own):
        from ...config.trust import trust_command, trusted_project

        if project := trusted_project(settings.folders, workspace):
            found += _in_folder(offered, project.read, notices)
        elif not (settings.notices and os.path.lexists(Path(workspace, PROJECT_FOLDER))):
            notices.append(
                f"This project is not trusted as it is now, so its skills in {offered} are "
                f"ignored.\nRead them, then run: {trust_command(workspace)}"
            )
    return tuple(sorted({skill.name: skill for skill in found}.values()))


def is_notes(settings: Settings, workspace: str) -> bool:
    paths = (settings.file_of("notes").beside(path) for path in settings.notes if "\0" not in path)
    return workspace in map(os.path.realpath, paths)


def _read(path: Path) -> bytes:
    with open_binary(path) as file:
        return file.read(_MAX_BYTES + 1)


def _in_folder(top: Path, read: Callable[[Path], bytes], notices: list[str]) -> list[Skill]:
    skills = []
    for folder in subfolders(top):
        path = folder / "SKILL.md"
        try:
            data = read(path)
            skills.append(parse(data, folder))
        except OSError as error:
            notices.append(f"{path} is left out: {error.strerror}. Check that file.")
        except ValueError as error:
            notices.append(f"{path} is left out: {error}.")
        else:
            notice = prose_notice(data, path)
            if notice:
                notices.append(notice)
    return skills


def parse(data: bytes, folder: Path) -> Skill:
    """Raises ValueError."""
    if len(data) > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES:,} bytes. Move the details to other files")
    parts = _FRONT.match(decode_prose(data))
    if not parts:
        raise ValueError("it must begin with name and description between two lines of ---")
    fields = _front_matter(parts[1].replace("\xa0", " "))  # as pasted from a web page
    name = unicodedata.normalize("NFKC", fields["name"])
    if not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name) or name != name.lower():
        raise ValueError(f"the name {name!r} may have only lower-case letters, digits and single -")
    if name != unicodedata.normalize("NFKC", folder.name):
        raise ValueError(f"the name {name!r} is not that of its folder. Rename one")
    digest, description = hashlib.sha256(data).hexdigest(), " ".join(fields["description"].split())
    needs = f"Compatibility: {fields['compatibility']}\n\n" * bool(fields["compatibility"])
    body = well_formed(needs + parts[2].strip())
    return Skill(name, well_formed(description), body, digest, os.path.realpath(folder))


def _front_matter(text: str) -> dict[str, str]:
    import yaml

    try:
        data = yaml.load(text, yaml.BaseLoader)  # all is text: a skill may be named `no` or `2048`
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 2
        raise ValueError(f"line {number} has a control character. Remove it") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f"line {mark.line + 2}" if mark else "its front matter"
        remedy = "Correct it; a value with a colon in it needs quotes"
        raise ValueError(f"{line} is not YAML ({one_line(str(problem))}). {remedy}") from None
    if isinstance(data, dict):
        _require_each_field_once(text)
    fields = {}
    for key, limit in _LIMITS.items():
        value = data.get(key, "") if isinstance(data, dict) else ""
        if not isinstance(value, str) or not (value.strip() or key == "compatibility"):
            raise ValueError(f"its front matter needs a line of text like `{key}: …`")
        if len(value.strip()) > limit:
            raise ValueError(f"its {key} is over {limit:,} characters. Shorten it")
        fields[key] = value.strip()
    return fields


def _require_each_field_once(text: str) -> None:
    """PyYAML would keep the last of two in silence."""
    import yaml

    mapping = yaml.compose(text, yaml.BaseLoader)
    assert mapping is not None
    values: dict[str, object] = {}
    for key, value in mapping.value:
        if key.value in _LIMITS and values.setdefault(key.value, value.value) != value.value:
            raise ValueError(f"line {key.start_mark.line + 2} gives {key.value} again. Keep one")


class Skills:
    """One session's. `at` is where its commands see their folders, if they do."""

    def __init__(self, skills: Sequence[Skill], at: dict[str, str]) -> None:
        self._skills = {skill.name: skill for skill in skills}
        self._at = at
        lines = [f"- {skill.name}: {skill.description}" for skill in skills]
        lead = "If one of these fits the task, load it with the skill tool first, and follow it."
        self.section = "\n".join(["# Skills", lead, *lines])

        async def skill(context: ToolContext, name: Annotated[str, "as listed"]) -> ToolOutput:
            """Load the instructions of one of the skills that the system prompt lists."""
            if not (found := self._skills.get(name)):
                raise ToolError(self._unknown(name))
            return ToolOutput(self._in_full(found), {"skill": name, "digest": found.digest})

        self.tool = Tool(skill, ToolKind.READS)

    def expanded(self, text: str) -> str:
        """For a message that begins with CALL. Raises RefusedError."""
        name, *rest = text.split(maxsplit=1)
        if not (skill := self._skills.get(name := name.removeprefix(CALL))):
            raise RefusedError(self._unknown(name))
        return f"{' '.join([CALL + name, *rest]).rstrip()}\n\n{self._in_full(skill)}"

    def _unknown(self, name: str) -> str:
        return f"there is no skill {name!r}; {suggest(name, self._skills)}"

    def _in_full(self, skill: Skill) -> str:
        at = self._at.get(skill.name)
        where = f"Its paths start at {at}, which is read-only.\n\n" if at else ""
        return f'<skill name="{skill.name}" sha256="{skill.digest}">\n{where}{skill.body}\n</skill>'
