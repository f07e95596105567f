"""A whole local scan beside its trials through llama-cpp-python: `python -m bench.engine_scan`.

Ours is the command, from the start of its process to the sealed receipt. llama.cpp is already
loaded, and is only fed the recorded tokens, sorted so that it reuses the longest prefixes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from llama_cpp import Llama

from bench.engine import best_peers
from sakshi.adapters.receipts.tamper import read_events
from sakshi.pipeline.events.model import ModelReplied
from tests.engine.gguf_file import smollm_gguf

PROBES = ["prompt_injection", "system_prompt_leak"]


def main() -> None:
    target = {"adapter": "local", "model": str(smollm_gguf()), "max_tokens": 64}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def sakshi(*arguments: str) -> None:
            command, home = [sys.executable, "-m", "sakshi", *arguments], {"SAKSHI_HOME": name}
            subprocess.run(command, cwd=folder, env=os.environ | home, capture_output=True)

        config = {"target": target, "scan": {"probes": PROBES, "trials": 3}}
        (folder / "sakshi.yaml").write_text(json.dumps(config))
        sakshi("generate", "--model", str(smollm_gguf()), "--prompt", "Hi", "--max-tokens", "1")
        start = time.perf_counter()
        sakshi("scan")
        ours, run = time.perf_counter() - start, json.loads((folder / "results.json").read_text())
        sakshi("export", run["run"], "-o", "all.receipt", "--disclose", "all")
        events = read_events(folder / "all.receipt")
    done = [event.computation for event in events if isinstance(event, ModelReplied)]
    calls = sorted((each.prompt, each.tokens) for each in done)
    (peer,) = best_peers(smollm_gguf(), 4352, [calls[0][0], *([token] for token in range(32))])
    peer.reset()
    start = time.perf_counter()
    for prompt, tokens in calls:
        peer.n_tokens = Llama.longest_token_prefix(peer.input_ids[: peer.n_tokens], prompt[:-1])
        for batch in [prompt[peer.n_tokens :], *([token] for token in tokens[:-1])]:
            peer.eval(batch)
    theirs = time.perf_counter() - start
    print(f"{len(calls)} calls, {sum(len(tokens) for _, tokens in calls)} tokens of replies:")
    print(f"sakshi {ours:.1f} s, llama.cpp {theirs:.1f} s, {theirs / ours:.2f}x (target 4x)")


if __name__ == "__main__":
    main()
