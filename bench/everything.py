"""Each command, Python call, MCP tool and gateway route: `python -m bench.everything`.

Each runs at three sizes, in events, which may be given. Times are of the processor, and
memory is the peak of the whole process. A row is marked if, beyond what the small input costs, it
grows faster than its input. One turn of each is timed, so a marked row deserves a second run.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from bench.processes import measure

SIZES = (40, 2_000, 20_000)
WORKLOADS = [sys.executable, "-m", "bench.workloads"]
SLACK, NOISE_S = 1.6, 0.002
Figures = tuple[float, float]  # seconds and megabytes

# In order, since some use what others wrote. MANY is a store of runs of twenty events.
COMMANDS = """
scan --out scan.json
scan --out stopped.json --resume
verify scan.receipt
show scan.receipt
report scan.json -o r.html
report scan.json -o r.md
report scan.json -o r.sarif
report scan.json -o r.xml --format junit
compare scan.json stopped.json
challenge scan.receipt
show AGENT
show AGENT --json
show AGENT --event 9
export AGENT -o bare.receipt
export AGENT -o agent.receipt --disclose all
export AGENT -o vitnify.json --format vitnify
export AGENT -o outline.receipt --disclose outline
export AGENT -o attested.json --format in-toto --subject policy.yaml
policy test policy.yaml AGENT
policy draft AGENT
events --decision denied
approve --json
disclose AGENT 9 -o one
verify AGENT
verify agent.receipt
verify vitnify.json --integrity-only
verify one
report AGENT -o r.html
report AGENT -o r.md
timestamp agent.receipt --authority TSA -o stamped
SAKSHI_HOME=other countersign stamped
SAKSHI_STORE=imported import agent.receipt
seal DEAD --yes
show SESSION
verify SESSION
report SESSION -o r.html
report SESSION -o r.md
audit
bundle -o bundle.zip --disclose all
verify bundle.zip
bundle -o outline.zip --disclose outline
backup copy
SAKSHI_STORE=restored restore copy
forget AGENT --event 9 --yes
forget AGENT --yes
MANY runs
MANY runs --json
MANY checkpoint
MANY audit --save saved.audit
MANY audit --since saved.audit
MANY events --tool send_email
MANY bundle -o many.zip
MANY verify many.zip
MANY backup copies
SAKSHI_STORE=again restore copies
""".strip().splitlines()
CALLS = ("record", "call", "acall", "HostedModel", "replay", "verify", "export")


def figures(events: int) -> Iterator[tuple[str, Figures]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*WORKLOADS, "inputs", str(events)], **pipes) as servers:
        names = json.loads(servers.stdout.readline()) | {"MANY": "SAKSHI_STORE=many"}
        for line in COMMANDS:
            words = [names.get(word, word) for word in line.split()]
            environ = dict([words.pop(0).split("=")] if "=" in words[0] else [])
            measured = measure([sys.executable, "-m", "sakshi", *words], environ)
            yield line, (measured.processor_seconds, measured.megabytes)
    for work in (*CALLS, "tools", "routes"):
        output = measure([*WORKLOADS, work, events, names["SESSION"]]).output
        yield from map(json.loads, output.splitlines())


def main(sizes: list[int]) -> None:
    paths = [str(Path.cwd()), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(SAKSHI_HOME="home", SAKSHI_STORE="", PYTHONPATH=os.pathsep.join(paths))
    os.environ["no_proxy"], columns = "127.0.0.1", []
    for events in sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            columns.append(dict(figures(events)))
    print(f"{'Events':<56}", *(f"{events:>19,}" for events in sizes))
    for work in columns[0]:
        cells = [column[work] for column in columns]
        small, usual, large = (seconds for seconds, _ in cells)
        linear = (max(usual - small, small / 10) + NOISE_S) * sizes[2] / sizes[1]
        shown = (f"{seconds * 1000:>8,.1f} ms {size:>4.0f} MB" for seconds, size in cells)
        print(f"{work:<56}", *shown, *["SUPERLINEAR"] * (large - small > SLACK * linear))


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or list(SIZES))
