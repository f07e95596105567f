"""How long short commands take, beside a bare `import click`.

    python -m bench.startup

Times are of the processor, and the least of several turns, so that other work changes them little.
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.processes import row

TURNS = 15
ROOT = Path(__file__).parents[1]
BARE, HELP = 'python -c "import click"', "sakshi --help"
AGENT = """
import sakshi
with sakshi.record("agent") as run:
    sakshi.Broker(run, ["add"], {"add": sum}).call("add", [1, 2])
print(run.id)
"""


def processor_seconds(command: list[str], environ: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=os.environ | environ, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    for folder in ("src", "pipeline", "adapters"):  # as an installer does
        compileall.compile_dir(ROOT / folder, quiet=1)
    python, sakshi = sys.executable, str(Path(sys.executable).with_name("sakshi"))
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"SAKSHI_HOME": home, "SAKSHI_STORE": home}
        run = subprocess.check_output([python, "-c", AGENT], text=True)[:12]
        receipt = str(Path(home, "run.receipt"))
        tab = {"_SAKSHI_COMPLETE": "bash_complete", "COMP_WORDS": "sakshi show", "COMP_CWORD": "2"}
        works = {
            BARE: ([python, "-c", "import click"], {}),
            HELP: ([sakshi, "--help"], {}),
            "Complete a run's id": ([sakshi], tab),
            "sakshi runs": ([sakshi, "runs"], {}),
            "sakshi show RUN": ([sakshi, "show", run], {}),
            "sakshi export RUN": ([sakshi, "export", run, "-o", receipt], {}),
            "sakshi verify RECEIPT": ([sakshi, "verify", receipt], {}),
            "Import sakshi, and record one tool call": ([python, "-c", AGENT], {}),
        }
        turns = [[processor_seconds(*work) for work in works.values()] for _ in range(TURNS)]
    least = dict(zip(works, map(min, zip(*turns, strict=True)), strict=True))
    for work, seconds in least.items():
        ratio, target = f"{seconds / least[BARE]:.1f}x", "at most 3x" * (work == HELP)
        row(work, f"{seconds * 1000:.0f} ms", result=ratio, target=target)


if __name__ == "__main__":
    main()
