import pytest

from sakshi.adapters.models.local import load_model
from sakshi.adapters.models.template import ChatTemplate
from sakshi.pipeline.errors import ModelError
from tests.engine.running import ask
from tests.engine.tiny import edit_json

MESSAGES = [{"role": "user", "content": "é <b>"}]


def test_smollm_uses_its_own_template(smollm):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "नमस्ते 👋"}]
    assert smollm.text(smollm.prompt_tokens(messages)) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nनमस्ते 👋<|im_end|>\n<|im_start|>assistant\n"
    )


def test_only_a_final_stop_token_is_hidden(smollm):
    assert smollm.text([1, 2, 0, 2]) == "<|im_start|><|im_end|><|endoftext|>"
    assert smollm.text([]) == smollm.text([2]) == ""


def test_a_reply_cut_inside_a_character_still_has_text(smollm):
    tokens = smollm.prompt_tokens([{"role": "system", "content": "𓀀"}])
    assert smollm.text(tokens[3:4]) == "\ufffd"


def test_ids_that_pad_the_vocabulary_have_no_text(tiny):
    assert tiny.text([5, 74, 6]) == "w5 w6"


@pytest.mark.parametrize("token", [-1, 75, 2**70])
def test_an_id_outside_the_vocabulary_has_no_text(tiny, token):
    with pytest.raises(ModelError, match="outside the vocabulary of 75"):
        tiny.text([token])


def test_a_prompt_must_leave_room_in_the_context(tiny):
    assert ask(tiny, "w5 " * 198) == (1, *[5] * 198)
    with pytest.raises(ModelError, match=r"has 301 tokens.*context of 200"):
        ask(tiny, "w5 " * 300)


def test_a_lone_surrogate_is_refused(tiny, folder):
    with pytest.raises(ModelError, match="prompt is not valid Unicode"):
        ask(tiny, "\ud800")
    edit_json(folder / "tokenizer_config.json", eos_token="\ud800")
    with pytest.raises(ModelError, match="not valid Unicode"):
        load_model(str(folder))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ strftime_now('%d %b %Y') }}", "01 Jan 2025"),
        ("{{ messages[0].content | tojson }}", '"é <b>"'),
        ("  {% for n in range(9) %}\n{{ n * 2 }}{% break %}{% endfor %}{{ eos_token }}", "0</s>"),
        ("a\n  {% generation %}\n{{ eos_token }} {%- endgeneration %}\nb", "a\n</s>b"),
    ],
)
def test_what_a_template_may_use(source, expected):
    assert ChatTemplate(source, {"eos_token": "</s>"}).render(MESSAGES) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ lipsum() }}", "lipsum"),
        ("{{ [1, 2] | random }}", "not valid"),
        ("{% if %}", "not valid"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ 'a'.ljust(10 ** 10) }}", "too much memory"),
        ("{% for n in range(9999) %}{{ 'a' * 9999 }}{% endfor %}", "far more"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
    ],
)
def test_what_a_template_may_not_do(source, message):
    with pytest.raises(ModelError, match=message):
        ChatTemplate(source, {}).render(MESSAGES)


def test_a_template_that_never_ends_costs_only_its_own_call():
    spin = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    template = ChatTemplate("{% if messages %}" + spin + "{% endif %}done", {})
    with pytest.raises(ModelError, match="takes too long"):
        template.render(MESSAGES)
    assert template.render([]) == "done"


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("tokenizer_config.json", {"chat_template": [{"name": "default", "template": "w3"}]}),
        ("tokenizer_config.json", {"bos_token": "<unk>"}),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}),
        ("config.json", {"eos_token_id": [2, 3]}),
    ],
)
def test_the_tokenizer_digest_covers_what_shapes_the_text(tiny, folder, file, change):
    edit_json(folder / file, **change)
    with load_model(str(folder)) as changed:
        assert changed.tokenizer != tiny.tokenizer
        assert changed.weights == tiny.weights


def test_a_template_file_comes_first(folder):
    (folder / "chat_template.jinja").write_text("w7 {{ messages[0].content }}")
    with load_model(str(folder)) as model:
        assert ask(model, "w8") == (7, 8)
