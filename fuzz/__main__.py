"""Fuzz each target in a process of its own: python -m fuzz SECONDS [TARGET ...]

The corpus grows from run to run under .tools/fuzz/, and what failed is saved beside it.
"""

import subprocess
import sys
from pathlib import Path

from fuzz.targets import TARGETS

WORK = Path(__file__).parents[1] / ".tools/fuzz"


def findings(name: str, seconds: str) -> list[Path]:
    folder = WORK / name
    (folder / "found").mkdir(parents=True, exist_ok=True)
    for earlier in (folder / "found").iterdir():  # it is tried again, and saved if it still fails
        earlier.replace(folder / "corpus" / earlier.name)
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "fuzz.engine", name, seconds, folder]
        failed = subprocess.run(command, stdout=log, stderr=log).returncode
    lines = (folder / "log").read_text(errors="replace").splitlines()
    print(
        f"{name:12}", next((line for line in reversed(lines) if " cov: " in line), ""), flush=True
    )
    return sorted((folder / "found").iterdir()) or [folder / "log"] * bool(failed)


if __name__ == "__main__":
    seconds, *names = sys.argv[1:]
    if unknown := set(names) - TARGETS.keys():
        sys.exit(f"There is no target {min(unknown)}. Use: {', '.join(TARGETS)}.")
    if found := [path for name in names or TARGETS for path in findings(name, seconds)]:
        sys.exit("\n".join(["Failed, as each target's log explains:", *map(str, found)]))
