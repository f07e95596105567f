"""llama.cpp's server on loopback, running SmolLM2."""

import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.engine.gguf_file import llama_program, smollm_gguf


@contextmanager
def llama_server(*options, model=None, program=None):
    program = program or llama_program("server")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [program, "-m", model or smollm_gguf(), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--offline", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until_healthy(process, f"http://127.0.0.1:{port}/health")
            yield SimpleNamespace(origin=f"http://127.0.0.1:{port}")
        finally:
            process.kill()


def wait_until_healthy(process, url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        assert process.poll() is None, "llama-server stopped"
        try:
            return direct.open(url).close()
        except urllib.error.URLError:
            time.sleep(0.1)
    pytest.fail("llama-server did not start")
