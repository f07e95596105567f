"""Each family's real chat template, over a tokenizer of bytes and that family's markers."""

import json
import re
from functools import cache

from sakshi.adapters.agent.local_request import local_request
from sakshi.adapters.models.chat import Chat, LibraryTokenizer
from sakshi.adapters.models.conversions import prepare
from sakshi.adapters.models.local import LoadedModel, model_info
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.engine.jobs import REGIME, Generation
from tests.support.cli import ROOT, missing
from tests.support.tool_template import TEMPLATE

TEMPLATES = ROOT / ".tools/llama.cpp/models/templates"
# The style of its calls, its file, and the text that ends a turn which has calls.
FAMILIES = {
    "qwen-2.5": ("hermes", "Qwen-Qwen2.5-7B-Instruct", "<|im_end|>"),
    "qwen-3": ("hermes", "Qwen-Qwen3-0.6B", "<|im_end|>"),
    "granite-4": ("hermes", "ibm-granite-granite-4.0", "<|end_of_text|>"),
    "qwen-3.5": ("xml", "Qwen3.5-4B", "<|im_end|>"),
    "qwen-3-coder": ("xml", "Qwen3-Coder", "<|im_end|>"),
    "gemma-4": ("gemma", "google-gemma-4-31B-it", "<|tool_response>"),
    "gpt-oss": ("harmony", "openai-gpt-oss-120b", "<|call|>"),
    "llama-3.1": ("llama", "meta-llama-Llama-3.1-8B-Instruct", "<|eot_id|>"),
    "llama-3.2": ("llama", "meta-llama-Llama-3.2-3B-Instruct", "<|eot_id|>"),
    "mistral-nemo": ("mistral-list", "mistralai-Mistral-Nemo-Instruct-2407", "</s>"),
    "mistral-small": ("mistral-ids", "Mistral-Small-3.2-24B-Instruct-2506", "</s>"),
    "ministral": ("mistral", "mistralai-Ministral-3-14B-Reasoning-2512", "</s>"),
    "phi-4-mini": ("phi", None, "<|end|>"),
    "ours": ("hermes", None, "<|im_end|>"),
}
# llama.cpp has no copy of Phi 4 mini's. Like it, this takes the tools in the system message.
_PHI = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}<|end|>{% endfor %}<|assistant|>"
)
_MARKER = re.compile(
    r'<\|[\w"/]+\|?>|<\w+\|>|</?(?:think|tool_call|tool_response)>|\[/?[A-Z_]{4,}\]'
)
_OTHERS = "<s> </s> <|tool_call|> <|/tool_call|> <|constrain|> <|python_tag|> <|user|> <table>"
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = sorted(set(range(256)) - set(_VISIBLE))


def source_of(file):
    if not TEMPLATES.is_dir():
        missing("llama.cpp's source (make .tools/llama.cpp/fetched)")
    return (TEMPLATES / f"{file}.jinja").read_text()


@cache
def family(name):
    _, file, end = FAMILIES[name]
    if name == "ours":  # whose markers, as with SmolLM2, are no tokens
        return with_template(TEMPLATE.read_text(), end, ["<|im_start|>"])
    return with_template(source_of(file) if file else _PHI, end)


def with_template(source, end="</s>", markers=None):
    """A model that can do all but compute logits. A byte's id is its value."""
    added = sorted({end, *(markers or _MARKER.findall(source) + _OTHERS.split())})
    vocabulary = {chr(b): b for b in _VISIBLE} | {chr(256 + n): b for n, b in enumerate(_HIDDEN)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": 256 + n, "content": t, **flags} for n, t in enumerate(added)],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    template = ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"})
    stops = frozenset([256 + added.index(end)])
    chat = Chat(LibraryTokenizer(json.dumps(definition)), template, 256 + len(added), stops, b"")
    return LoadedModel(model_info(REGIME, bytes(32), 10**7, chat), chat, None, lambda: None)


def asked(model, messages="Hello.", **settings):
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return prepare(model, b"", local_request(listed, settings))


def prompt_of(prepared):
    return prepared.model.chat.tokenizer.text(prepared.job.prompt)


def reply_to(prepared, written):
    """The result of a reply with this text or these tokens, which streaming must agree with."""
    tokens = prepared.model.chat.tokenizer.ids(written) if isinstance(written, str) else written
    result = prepared.result(Generation(tuple(tokens), True, bytes(32)))
    stream = prepared.stream()
    pieces = [stream.add([token]) for token in tokens]
    assert result.reply.reasoning.decode().startswith("".join(p.reasoning for p in pieces))
    assert result.reply.text.decode().startswith("".join(p.text for p in pieces))
    return result


def calls_in(result):
    return [(call.name.decode(), json.loads(call.arguments)) for call in result.reply.tool_calls]


def tool(name, properties, strict=False, **schema):
    parameters = {"type": "object", "properties": properties, **schema}
    return {"name": name, "description": "A tool.", "parameters": parameters, "strict": strict}


def turn(calls, content="", **more):
    """An assistant's message with these calls, and a result for each."""
    written = [
        {"id": f"call_{n}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": "Done."} for c in written]
    return [{"role": "assistant", "content": content, "tool_calls": written, **more}, *results]


def text_of_turn(name, calls, settings, **more):
    """What the template writes for a turn, as a reply to the prompt that came before it."""
    model, user = family(name), {"role": "user", "content": "Hello."}
    whole = prompt_of(asked(model, [user, *turn(calls, **more)], **settings))
    prompt = prompt_of(asked(model, [user], **settings))
    prompt = prompt.removesuffix("<|channel>thought\n<channel|>")  # Gemma's history has none
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt).partition(FAMILIES[name][2])[0]
