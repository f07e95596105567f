"""Submitting jobs, working through them, and looking at them."""

import json
import time

from tests.support.cli import sakshi


def submit(*arguments):
    return [int(number) for number in sakshi("submit", *arguments).stdout.split()]


def work(*options):
    """Run a worker in this process until nothing is left."""
    return sakshi("worker", "--until-idle", "--threads", 1, *options)


def jobs(*numbers):
    return json.loads(sakshi("jobs", "list", *numbers, "--json").stdout)


def runs(kind):
    return [run["id"] for run in json.loads(sakshi("runs", "--json").stdout) if run["kind"] == kind]


def generated(model, prompt="w5 w6"):
    asked = ["--model", model, "--prompt", prompt, "--max-tokens", 8, "--json"]
    return json.loads(sakshi("generate", *asked).stdout)["run"]


def until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
