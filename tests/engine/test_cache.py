"""Whatever has happened to the cache, the digest is of the model in the folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sakshi
from sakshi.adapters.models.local import load_model
from sakshi.pipeline.engine.jobs import Job
from tests.engine.reference import Reference
from tests.engine.running import generate
from tests.engine.tiny import edit_tensors


def load(folder):
    """A reply, which binds the weights digest, and whether the load had to quantise."""
    notes = []
    with load_model(str(folder), progress=notes.append) as model:
        assert model.weights == Reference(folder).weights_digest()
        return generate(model, [Job((1, 5), 8, 0, 0)]), any("Quantising" in n for n in notes)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place:][1:]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "extended": lambda content: content + b"\0",
    "stamp": lambda content: flipped(content, 0),
    "weight": lambda content: flipped(content, len(content) // 2),
    "digest": lambda content: flipped(content, -1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_weights_are_rebuilt(folder, cache, damage):
    reply, _ = load(folder)
    (file,) = cache.glob("weights/*")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [load(folder), load(folder)] == [(reply, True), (reply, False)]


def test_a_changed_model_is_noticed_under_its_old_size_and_date(folder):
    reply, _ = load(folder)
    before = (folder / "model.safetensors").stat()
    edit_tensors(folder, lambda tensors: tensors["lm_head.weight"].put(0, 0.5))
    os.utime(folder / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    changed, quantised = load(folder)
    assert quantised
    assert changed != reply


def test_an_unwritable_cache_costs_only_time(folder, cache):
    reply, _ = load(folder)
    shutil.rmtree(cache)
    cache.write_text("a file in the way")
    assert load(folder) == (reply, True)


def test_machine_code_is_kept_until_it_is_damaged_or_a_source_changes(folder, cache, tmp_path):
    package = tmp_path / "site" / "sakshi"
    shutil.copytree(Path(sakshi.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    script = (
        "import sys; from sakshi.adapters.models.local import load_model, Job\n"
        "batch = load_model(sys.argv[1], progress=print).batch()\n"
        "batch.add(0, Job((1, 5), 1, 0, 0)); print(batch.advance()[0][1].digest.hex())\n"
        "print('numba' in sys.modules)"
    )

    def run():
        environment = os.environ | {"PYTHONPATH": str(package.parent)}
        command = [sys.executable, "-B", "-c", script, folder]
        output = subprocess.check_output(command, env=environment, text=True)
        *_, digest, imported = output.split()
        compiled = "Compiling" in output
        assert imported == str(compiled), "only compiling needs Numba"
        return compiled, digest

    compiled, digest = run()
    assert compiled
    assert run() == (False, digest)
    assert not list(package.rglob("__pycache__")), "the package's folder may be read-only"

    (code,) = cache.glob("code/*/forward")
    code.write_bytes(DAMAGE["weight"](code.read_bytes()))
    shutil.copy(code.with_name("mode"), code.with_name("sample"))
    code.with_name("dequantiseQ8_0").write_bytes(b"")
    assert run() == (True, digest)

    old, recent = (cache / "code" / (digit * 32) for digit in "01")
    for build in (old, recent):
        build.mkdir()
    os.utime(old, (0, 0))
    inlined = package / "pipeline/engine/kernels/elementwise.py"
    inlined.write_text(inlined.read_text().replace("1 / 24", "1 / 25"))
    compiled, changed = run()
    assert compiled
    assert changed != digest
    assert (old.exists(), recent.exists()) == (False, True)
