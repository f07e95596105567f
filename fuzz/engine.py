"""One target under libFuzzer, which ends the process on an input that is too slow or too large."""

import os
import sys
import traceback
from hashlib import sha1
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import atheris

SECONDS_AN_INPUT = 20
MEMORY_MIB = 2048


def fuzz(name: str, seconds: str, folder: Path) -> None:
    from fuzz.mutation import mutated
    from fuzz.targets import TARGETS

    target, seen = TARGETS[name], set()
    (folder / "corpus").mkdir(exist_ok=True)
    for seed in (seeds := target.seeds()):
        (folder / "corpus" / sha1(seed).hexdigest()).write_bytes(seed)

    def run(data: bytes) -> None:
        """Each place that fails is saved once, and the search goes on."""
        try:
            target.run(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in seen:
                seen.add(place)
                (saved := folder / "found" / sha1(data).hexdigest()).write_bytes(data)
                print(f"Found {saved}\n{traceback.format_exc(-12)[-4000:]}", flush=True)

    def mutate(data: bytes, room: int, seed: int) -> bytes:
        def scramble(part: bytes) -> bytes:
            return atheris.Mutate(part, len(part) + 64)

        return mutated(data, target.form, Random(seed), scramble)[:room]

    options = {
        "max_total_time": seconds,
        "timeout": SECONDS_AN_INPUT,
        "rss_limit_mb": MEMORY_MIB,
        "max_len": max(map(len, seeds)) + (32 << 10),
        "artifact_prefix": f"{folder}/found/",
    }
    flags = [f"-{option}={value}" for option, value in options.items()]
    atheris.Setup([name, *flags, str(folder / "corpus")], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    name, seconds, folder = sys.argv[1:]
    sys.path.insert(0, str(Path(__file__).parents[1]))
    # Numba cannot compile instrumented code.
    traced = atheris.instrument_imports(include=["sakshi"], exclude=["sakshi.pipeline.engine"])
    with TemporaryDirectory() as scratch, traced:
        os.environ["SAKSHI_HOME"] = f"{scratch}/home"
        os.chdir(scratch)
        fuzz(name, seconds, Path(folder))
