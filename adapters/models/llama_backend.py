"""llama-cpp-python as the source of logits, for the models that the exact engine lacks, and GPUs.

llama.cpp's bits vary with its build, the hardware and how tokens are batched. So the first two are
recorded, and each call is made alone, from an empty cache, in the same steps. Sampling is ours.
"""

import ctypes
import importlib
import json
import os
import platform
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3
from llvmlite import binding

from sakshi.adapters.models.cache import contents, fingerprint
from sakshi.adapters.models.chat import Chat
from sakshi.adapters.models.folder import ProgressCallback, gguf_path
from sakshi.adapters.models.gguf_chat import gguf_template, tokenizer_digest
from sakshi.adapters.models.gguf_file import Gguf, read_gguf
from sakshi.adapters.models.local import LoadedModel, model_info
from sakshi.adapters.models.machine_code import CODE, ieee_floats
from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.jobs import LLAMA_REGIME
from sakshi.pipeline.engine.reply import ActiveReply
from sakshi.pipeline.engine.sampler import Sampler
from sakshi.pipeline.errors import ModelError
from sakshi.pipeline.events.model import Conditions

_CONTEXT = 8192
"""The most tokens in a call: llama.cpp sets aside its whole cache at once."""
_BATCH = 512
_VARIABLES = ("GGML_", "LLAMA_", "OMP_THREAD_LIMIT", "OMP_DYNAMIC")
"""How the names of the environment variables that can change llama.cpp's bits begin."""
_TRIAL = "import json, sys, llama_cpp; llama_cpp.Llama(**json.loads(sys.argv[1]))"


def load(name: str, threads: int, progress: ProgressCallback) -> LoadedModel:
    if (path := gguf_path(name)) is None:
        raise ModelError(f"The llama backend takes a GGUF file, and {name} is not one.")
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError):
        raise ModelError(
            "The llama backend needs llama-cpp-python: pip install 'sakshi[llama]'."
        ) from None
    file = read_gguf(path)
    CODE.prepare([], progress)
    before, digest = _stamps(file), _files_digest(file)
    llama = _open(llama_cpp, file, threads)
    if _stamps(file) != before:
        raise ModelError(f"{path} changed while it was being loaded. Try again.")
    chat = _chat(llama_cpp, llama, file)
    allotted = llama.n_ctx()  # rounded up, so it can exceed what the model was trained for
    context = min(llama_cpp.llama_model_n_ctx_train(llama.model) or allotted, allotted)
    model = model_info(LLAMA_REGIME, digest, context, chat)
    conditions = _conditions(llama_cpp, llama)
    return LoadedModel(model, chat, lambda _: _Runner(llama_cpp, llama), llama.close, conditions)


class _Runner:
    """One reply at a time. Recomputing a reply takes the same steps as generating it."""

    def __init__(self, library: Any, llama: Any) -> None:
        self._library, self._llama = library, llama
        self._replies: deque[ActiveReply] = deque()
        self._fed = 0
        self._logits = np.zeros(llama.n_vocab() + LANES, np.float32)
        self._sampler = Sampler(CODE, llama.n_vocab())

    def add(self, reply: ActiveReply) -> None:
        self._replies.append(reply)

    def cancel(self, reply: ActiveReply) -> None:
        if self._replies and self._replies[0] is reply:
            self._fed = 0
        self._replies = deque(each for each in self._replies if each is not reply)

    def step(self) -> None:
        if not self._replies:
            return
        reply, llama, vocabulary = self._replies[0], self._llama, len(self._logits) - LANES
        start, self._fed = self._fed, 0  # after an interruption, start again
        end = (
            min(start + _BATCH, len(reply.job.prompt))
            if start < len(reply.job.prompt)
            else start + 1
        )
        llama.n_tokens = start
        try:
            llama.eval(reply.tokens[start:end])
        except RuntimeError as error:
            raise ModelError(
                f"llama.cpp failed ({error}). It may have run out of memory."
            ) from None
        if end > reply.next_position:
            logits = self._library.llama_get_logits_ith(llama.ctx, -1)
            self._logits[:vocabulary] = np.ctypeslib.as_array(logits, (vocabulary,))
            with ieee_floats():
                reply.accept(*reply.choose(self._sampler, self._logits, len(reply.chosen)))
        if reply.outcome is None:
            self._fed = end
        else:
            self._replies.popleft()


class _Tokenizer:
    def __init__(self, library: Any, llama: Any) -> None:
        self._library, self._llama = library, llama

    def ids(self, text: str) -> Sequence[int]:
        return list(self._llama.tokenize(text.encode(), add_bos=False, special=True))

    def text(self, ids: Sequence[int]) -> str:
        return b"".join(map(self._piece, ids)).decode(errors="replace")

    def piece(self, token: int, first: bool = False) -> bytes:
        return self._piece(token)

    def in_run(self, token: int) -> bool:
        return False

    @property
    def added(self) -> Sequence[int]:
        library = self._library
        vocabulary = library.llama_model_get_vocab(self._llama.model)
        kinds = (
            library.LLAMA_TOKEN_ATTR_UNKNOWN
            | library.LLAMA_TOKEN_ATTR_CONTROL
            | library.LLAMA_TOKEN_ATTR_USER_DEFINED
        )
        tokens = range(self._llama.n_vocab())
        return [n for n in tokens if library.llama_vocab_get_attr(vocabulary, n) & kinds]

    def _piece(self, token: int, room: int = 32) -> bytes:
        """The library's own `detokenize` drops a token of over 32 bytes."""
        vocabulary = self._library.llama_model_get_vocab(self._llama.model)
        buffer = ctypes.create_string_buffer(room)
        length = self._library.llama_token_to_piece(vocabulary, token, buffer, room, 0, True)
        return self._piece(token, -length) if length < 0 else buffer.raw[:length]


def _open(library: Any, file: Gguf, threads: int) -> Any:
    architecture = file.options.get("general.architecture", b"")
    trained = isinstance(architecture, bytes) and file.options.get(
        f"{architecture.decode(errors='replace')}.context_length"
    )
    options = {
        "model_path": str(file.paths[0]),
        "n_ctx": min(trained, _CONTEXT) if isinstance(trained, int) and trained > 0 else _CONTEXT,
        "n_batch": _BATCH,
        "n_ubatch": _BATCH,
        "n_threads": threads,
        "n_threads_batch": threads,
        "n_gpu_layers": -1 if library.llama_supports_gpu_offload() else 0,
        "flash_attn": True,
        "verbose": False,
    }
    try:
        # llama.cpp aborts its process on some files, so a child tries first.
        trial = [sys.executable, "-P", "-c", _TRIAL, json.dumps(options)]
        if (status := subprocess.run(trial, capture_output=True, check=False).returncode) < 0:
            raise RuntimeError(f"it crashed with signal {-status}")
        # A mapped file could change after it is hashed.
        return library.Llama(**options, use_mmap=False)
    except Exception as error:  # it also compiles the chat template, and lets Jinja's errors out
        raise ModelError(
            f"llama.cpp cannot load {file.paths[0]} ({error}). The file may be damaged, too large "
            "for the memory, or newer than this llama-cpp-python."
        ) from None


def _chat(library: Any, llama: Any, file: Gguf) -> Chat:
    tokenizer, size = _Tokenizer(library, llama), llama.n_vocab()
    vocabulary = library.llama_model_get_vocab(llama.model)
    stops = frozenset(n for n in range(size) if library.llama_vocab_is_eog(vocabulary, n))
    bos, eos = (tokenizer.text([n] * (n >= 0)) for n in (llama.token_bos(), llama.token_eos()))
    opening = llama.token_bos() if library.llama_vocab_get_add_bos(vocabulary) else None
    return Chat(
        tokenizer, gguf_template(file, bos, eos), size, stops, tokenizer_digest(file), opening
    )


def _conditions(library: Any, llama: Any) -> Conditions:
    folder = Path(library.llama_cpp._lib._name).parent
    code = contents(path for path in folder.iterdir() if path.is_file())
    ggml = ctypes.CDLL(importlib.import_module("llama_cpp._ggml").libggml._name)
    ggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    ggml.ggml_backend_dev_description.restype = ctypes.c_char_p
    devices = [
        ggml.ggml_backend_dev_description(ctypes.c_void_p(ggml.ggml_backend_dev_get(number)))
        for number in range(ggml.ggml_backend_dev_count())
    ]
    named = ", ".join(device.decode(errors="replace").strip() for device in devices)
    features = fingerprint(devices, binding.get_host_cpu_features().flatten())
    offloaded = "on" if llama.model_params.n_gpu_layers else "off"
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    environment = fingerprint(variables, platform.libc_ver())
    return Conditions(
        build=f"llama-cpp-python {library.__version__} ({code[:16]})",
        hardware=f"{named[:150]} ({binding.get_host_cpu_name()}, {features[:16]})",
        settings=f"context {llama.n_ctx()}, batch {_BATCH}, flash attention, GPU {offloaded}, "
        f"environment {environment[:16]}",
        threads=llama.n_threads,
    )


def _stamps(file: Gguf) -> list[tuple[int, ...]]:
    return [(s.st_ino, s.st_size, s.st_ctime_ns) for s in map(os.stat, file.paths)]


def _files_digest(file: Gguf) -> bytes:
    digest = blake3(b"sakshi/weights/gguf/1\0")
    for path in file.paths:
        digest.update(blake3().update_mmap(path).digest())
    return digest.digest()
