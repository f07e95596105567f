"""Whatever the source imports is declared, and is not merely what another package brings along."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.cli import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Only these parts of the source may import the packages of each extra.
EXTRAS = {
    "aws": ("adapters/targets/aws.py",),
    "langgraph": ("adapters/integrations/langgraph/",),
    "llama": ("adapters/models/llama_backend.py",),
    "otel": ("adapters/log/spans.py", "adapters/system/span_export.py", "adapters/system/tracing"),
    "postgres": ("adapters/fleet/", "adapters/storage/database.py", "adapters/storage/postgres_"),
}


def names(requirements):
    return {re.match(r"[\w-]+", each)[0].lower().replace("_", "-") for each in requirements}


def declared_for(path):
    extras = (name for name, parts in EXTRAS.items() if path.startswith(parts))
    optional = (each for name in extras for each in PROJECT["optional-dependencies"][name])
    return names([*PROJECT["dependencies"], *optional])


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_source_imports_only_declared_packages():
    providers = {"llama_cpp": ["llama-cpp-python"], **packages_distributions()}
    sources = ("src/sakshi/*.py", "pipeline/**/*.py", "adapters/**/*.py")
    files = {f.relative_to(ROOT).as_posix(): f for glob in sources for f in ROOT.glob(glob)}
    undeclared = [
        f"{path} imports {module}"
        for path, file in files.items()
        for module in set(imports_in(file)) - sys.stdlib_module_names - {"sakshi"}
        if declared_for(path).isdisjoint(names(providers.get(module, ())))
    ]
    assert undeclared == []
