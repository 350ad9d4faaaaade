"""This module describes every command, argument and flag of the installed `oarlock`.

Help text has no types or defaults, so a child process calls the real entry point and stops it
where Typer is about to parse the arguments. That depends on Typer, and on no module of Oarlock.
"""

import json
import re
import subprocess
import sys
from importlib.metadata import entry_points

import typer.core


def observe(folder):
    from support import cli  # the child process has no use for it

    usage = cli("--help").stdout
    names = re.findall(r"^  ([a-z][a-z-]*)  ", usage, re.MULTILINE)
    child = [sys.executable, "-P", __file__, *names]
    commands = json.loads(subprocess.check_output(child, cwd=folder, text=True))
    for word in ("--version", "-V", "--help", "-h", "help"):
        commands[f"oarlock {word}"] = {"exit status": cli(word).returncode}
    return commands


class _ParserReached(BaseException):
    """This carries a command's parser out of the entry point, past its error handling."""


def _stop_at_parser(command, *arguments, **options):
    raise _ParserReached(command)


def _parser_of(arguments):
    (entry_point,) = entry_points(group="console_scripts", name="oarlock")
    sys.argv = ["oarlock", *arguments]
    try:
        entry_point.load()()
    except _ParserReached as reached:
        return reached.args[0]
    raise AssertionError(f"oarlock {arguments} never reached Typer")


def _describe_command(name, command):
    """Return the parameters of the command and of its subcommands, by each one's full name."""
    parameters = {}
    position = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            position += 1
            parameters[f"argument {position}"] = _describe_parameter(parameter)
            continue
        longest = max(parameter.opts, key=len)
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            parameters[spelling] = _describe_parameter(parameter)
            if spelling != longest and spelling in parameter.opts:
                parameters[spelling]["same as"] = longest

    described = {name: parameters}
    for subname, subcommand in getattr(command, "commands", {}).items():
        described |= _describe_command(f"{name} {subname}", subcommand)
    return described


def _describe_parameter(parameter):
    facts = {"type": parameter.type.name}
    if getattr(parameter, "is_flag", False):
        facts["type"] = "switch"
    if parameter.multiple or parameter.nargs == -1:
        facts["repeatable"] = True
    if parameter.required:
        facts["required"] = True
    else:
        facts["default"] = parameter.default
    return facts


def _main(names):
    typer.core.TyperCommand.main = _stop_at_parser
    typer.core.TyperGroup.main = _stop_at_parser
    described = _describe_command("oarlock", _parser_of([]))
    for name in names:
        described |= _describe_command(f"oarlock {name}", _parser_of([name]))
    print(json.dumps(described))


if __name__ == "__main__":
    _main(sys.argv[1:])
