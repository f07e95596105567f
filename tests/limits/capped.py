"""Running a command under the system's own caps, so that a missing limit ends it with a signal."""

import os
import subprocess
import sys
from pathlib import Path

MIB = 1 << 20
_CAPPED = """
import resource, runpy, sys
memory, seconds = int(sys.argv.pop(1)), int(sys.argv.pop(1))
resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
runpy.run_module("sakshi", run_name="__main__")
"""


def capped(*arguments, exits, memory=512 * MIB, cpu_s=20, asks=()):
    """All that it printed. Time is the processor's, so a busy machine changes nothing.

    Each line in `asks` is sent once the one before has had a line in reply.
    """
    with subprocess.Popen(
        [sys.executable, "-c", _CAPPED, *map(str, (memory, cpu_s, *arguments))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves memory
        bufsize=0,
    ) as done:
        replies = []
        for line in asks:
            done.stdin.write(line.encode() + b"\n")
            replies.append(done.stdout.readline())
        said = b"".join([*replies, *done.communicate()]).decode(errors="replace")
    assert "Traceback" not in said, said[-2000:]
    assert done.returncode == exits, said[-2000:]
    return said


def write_sparse(name, start, size=0):
    """A file that starts so, and has zeros that take no room up to this size."""
    with Path(name).open("wb") as file:
        file.write(start)
        file.truncate(max(size, len(start)))
    return Path(name)
