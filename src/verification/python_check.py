"""This script runs a task's `checks` in the sandbox. It is sent there as text, never imported.

The source comes on stdin and is in no file, so no traceback shows it. Code under test does not
pass by ending the process with status 0, nor by standing in for the test framework.
"""

import os
import sys


def wait_for_check(child: int, completion_pipe: int) -> None:
    """Exit with 0 only if the child did, and also wrote that it had reached the check's end."""
    _, status = os.waitpid(child, 0)
    if status != 0:
        sys.exit(1)
    os.set_blocking(completion_pipe, False)
    try:
        os.read(completion_pipe, 1)
    except BlockingIOError:
        sys.exit("The code under test ended the check early.")
    sys.exit(0)


def import_test_frameworks(source: bytes) -> None:
    """Import those that the check names while the workspace is not on the path."""
    full_path = sys.path
    sys.path = [folder for folder in full_path if folder]
    for name in ("unittest", "doctest", "pytest"):
        if name.encode() in source:
            try:  # noqa: SIM105 - contextlib could be the workspace's
                __import__(name)
            except ImportError:
                pass
    sys.path = full_path


def came_from_workspace(ending: SystemExit, workspace: str) -> bool:
    """Say whether code under test had a part in this exit. The check itself may exit with 0."""
    trace = ending.__traceback__
    while trace:
        path = os.path.abspath(trace.tb_frame.f_code.co_filename)
        is_in_workspace = path.startswith(workspace + "/") and os.path.isfile(path)
        if is_in_workspace and "/site-packages/" not in path:
            return True
        trace = trace.tb_next
    return False


source = sys.stdin.buffer.read()
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
workspace = os.getcwd()
reader, writer = os.pipe()
child = os.fork()
if child:
    wait_for_check(child, reader)

import_test_frameworks(source)
this_script = sys.modules["__main__"]  # this keeps it alive once it is replaced
check_module = type(sys)("__main__")
sys.modules["__main__"] = check_module  # where unittest.main() looks for tests
try:
    exec(compile(source, "<check>", "exec"), vars(check_module))
except SystemExit as ending:
    if ending.code or came_from_workspace(ending, workspace):
        raise
os.write(writer, b".")
