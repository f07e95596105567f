"""Builds sakshi from the folder above, with only the libraries that checking evidence needs.

An extra can only add libraries, so the smaller install needs a project of its own. It keeps the
name `sakshi`, so that either install replaces the other cleanly.
"""

import re
import tomllib
from pathlib import Path

from setuptools import setup

LIBRARIES = {
    *("blake3", "msgpack", "msgspec", "pynacl", "pyrsistent", "returns", "google-re2"),  # the fold
    *("asn1crypto", "cryptography"),  # timestamps
    *("jinja2", "markupsafe", "pyyaml", "toolz"),  # reports
    *("click", "platformdirs"),  # the command, and the keys that its user trusts
}
# These record, scan or serve. tests/test_verifier_install.py shows that checking needs none.
LEFT_OUT = re.compile(
    r"sakshi\.(pipeline\.(engine|views\.(policy|search))"
    r"|adapters\.(agent|audit|fleet|gateway|hook|integrations|maintenance|mcp|models|proxy|reason"
    r"|scan\.\w+|serving|targets))\b"
)

whole = tomllib.loads(Path("../pyproject.toml").read_text(encoding="utf-8"))
project, layout = whole["project"], whole["tool"]["setuptools"]
setup(
    name=project["name"],
    version=f"{project['version']}+verifier",
    description=project["description"],
    license_expression=project["license"],
    python_requires=project["requires-python"],
    install_requires=[
        each for each in project["dependencies"] if re.split(r"[^\w-]", each)[0] in LIBRARIES
    ],
    entry_points={"console_scripts": [" = ".join(each) for each in project["scripts"].items()]},
    packages=[name for name in layout["packages"] if not LEFT_OUT.match(name)],
    package_dir={
        "sakshi": "../src/sakshi",
        "sakshi.pipeline": "../pipeline",
        "sakshi.adapters": "../adapters",
    },
    package_data={"": layout["package-data"]["*"]},
)
