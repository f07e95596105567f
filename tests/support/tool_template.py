"""SmolLM2 under a template of ours. It was hardly trained for tools, so force its calls."""

from functools import cache
from pathlib import Path

from sakshi.adapters.models.config import read_config
from sakshi.adapters.models.hub import find
from sakshi.adapters.models.local import load_model
from tests.support.cli import one_worker_at_a_time

TEMPLATE = Path(__file__).with_name("tool_template.jinja")  # golden/exact-2 holds its digest
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}


@cache
def with_tools(size: str = "135M") -> Path:
    """The folder's path is fixed, since quantised weights are cached by it."""
    folder = Path(__file__).parents[2] / ".tools" / f"smollm2-{size}-with-tools"
    with one_worker_at_a_time("smollm"):
        folder.mkdir(parents=True, exist_ok=True)
        found = find(f"HuggingFaceTB/SmolLM2-{size}-Instruct", print, vet=read_config)
        for file in found.iterdir():
            if file.name != "chat_template.jinja" and not (folder / file.name).exists():
                (folder / file.name).unlink(missing_ok=True)
                (folder / file.name).symlink_to(file.resolve())
        (new := folder / "template.new").write_bytes(TEMPLATE.read_bytes())
        new.replace(folder / "chat_template.jinja")
        load_model(str(folder), threads=1).close()  # so that one worker quantises it
    return folder
