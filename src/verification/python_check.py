"""Runs a task's `checks`, from stdin, in the sandbox. It is sent there as text, never imported.

The source is in no file, so no traceback shows it. Code under test does not pass by ending the
process with status 0, nor by standing in for the test framework.
"""

import os
import sys

source = sys.stdin.buffer.read()
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
workspace, ours = os.getcwd(), sys.modules["__main__"]
reader, writer = os.pipe()
if child := os.fork():
    status = os.waitpid(child, 0)[1]
    os.set_blocking(reader, False)
    try:
        os.read(reader, 1)
    except BlockingIOError:
        sys.exit(1 if status else "The code under test ended the check early.")
    sys.exit(1 if status else 0)

paths, sys.path = sys.path, [path for path in sys.path if path]
for name in ("unittest", "doctest", "pytest"):
    if name.encode() in source:
        try:  # noqa: SIM105 - contextlib could be the workspace's
            __import__(name)
        except ImportError:
            pass
sys.path = paths
main = sys.modules["__main__"] = type(sys)("__main__")  # where unittest.main() looks for tests
try:
    exec(compile(source, "<check>", "exec"), vars(main))
except SystemExit as ending:
    if ending.code:
        raise
    trace = ending.__traceback__
    while trace:
        path = os.path.abspath(trace.tb_frame.f_code.co_filename)
        is_own = path.startswith(workspace + "/") and os.path.isfile(path)
        if is_own and "/site-packages/" not in path:
            raise
        trace = trace.tb_next
os.write(writer, b".")
