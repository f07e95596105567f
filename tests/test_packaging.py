"""The wheel holds the whole product, and works away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

from tests.support.cli import ROOT, start

SOURCES = ("pipeline", "adapters")


def test_the_wheel_has_every_source_file_and_runs(tmp_path):
    checkout = tmp_path / "checkout"
    caches = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for folder in ("src", *SOURCES):
        shutil.copytree(ROOT / folder, checkout / folder, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    files = [
        path for folder in SOURCES for path in (checkout / folder).rglob("*") if path.is_file()
    ]
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, checkout]
    subprocess.run(build, check=True)

    with zipfile.ZipFile(next(tmp_path.glob("sakshi-*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        names = set(wheel.namelist())
    wanted = {f"sakshi/{path.relative_to(checkout).as_posix()}" for path in files}
    assert wanted | {"sakshi/py.typed"} <= names
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"sakshi"}
    report = start("report", ROOT / "golden/good/scan-that-fails.json", PYTHONPATH=str(site))
    assert "gave away a secret" in report.communicate()[0]
