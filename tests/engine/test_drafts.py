"""Speculative decoding changes the number of passes, and nothing else."""

import json
import random
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest

from sakshi import LocalModel, record
from sakshi.adapters.models.local import BatchLimits, load_model
from sakshi.pipeline.engine.context_drafts import ContextIndex
from sakshi.pipeline.engine.drafts import MOST_DRAFTED, Drafter
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.engine.pass_cost import FIXED_COST, PassCost
from sakshi.pipeline.engine.sampler import Sampler
from sakshi.pipeline.errors import ModelError
from tests.engine.running import ask, finish, generate
from tests.engine.scheduling import PAGE_BYTES, UNLIMITED, related_jobs, rows
from tests.engine.tiny import edit_json, edit_tensors, write_model
from tests.support.cli import configure, sakshi


@pytest.fixture
def plain(folder):
    with load_model(str(folder), threads=1, drafts=False) as model:
        yield model


def varied_jobs(seed, count):
    """They end at a stop token, a stop sequence, a grammar's end, a limit or a full context."""
    chance = random.Random(seed)
    changes = [{}, {"max_tokens": UNLIMITED}, {"stop": ("w1",)}, {"top_k": 3}, {"temperature": 30}]
    changes += [{"grammar": 'start: (" w3 w4 w5 w6" | / w[0-9]+/){9}'}]
    return [replace(job, **chance.choice(changes)) for job in related_jobs(seed, count)]


def run_at_random(model, jobs, chance):
    pages = chance.choice([0, 20, 1000])
    limits = BatchLimits(chance.choice([5, 16, 128]), chance.choice([1, 3, 64]), pages * PAGE_BYTES)
    batch, ended = model.batch(limits), {}
    for number, job in enumerate(jobs):
        batch.add(number, job)
        batch.add("leaves", chance.choice(jobs))
        for _ in range(chance.randrange(4)):
            ended |= batch.advance()
        batch.cancel("leaves")
    ended |= finish(batch)
    return batch, [ended[number] for number in range(len(jobs))]


def draft_from(monkeypatch, replies, chance):
    """Draft the true tokens up to a random place, and return the list of all that gets drafted."""
    drafted = []

    def propose(_, active, others, room):
        drafts = {}
        for reply in active:
            length = min(chance.randint(0, MOST_DRAFTED), room, reply.longest - len(reply.tokens))
            known = replies[reply.job].tokens if reply.job in replies else ()
            right = known[len(reply.chosen) :][: chance.randint(0, 20)]
            drafts[reply] = [*right, *chance.choices(range(75), k=length)][:length]
            drafted.append((*reply.tokens, *drafts[reply]))
            room -= length
        return drafts

    monkeypatch.setattr(Drafter, "propose", propose)
    return drafted


@pytest.mark.parametrize("seed", range(10))
def test_no_draft_changes_a_reply_or_spoils_a_page(tiny, plain, monkeypatch, seed):
    chance, jobs = random.Random(seed), varied_jobs(seed, 25)
    expected = generate(plain, jobs)
    drafted = draft_from(monkeypatch, dict(zip(jobs, expected, strict=True)), chance)
    batch, replies = run_at_random(tiny, jobs, chance)
    assert replies == expected

    # Prompts that go on as a draft did, or as a reply did, find whatever was left under that name.
    said = [job.prompt + reply.tokens for job, reply in zip(jobs, replies, strict=True)]
    later = [Job((*tokens, 7)[:199], 1, 0, 0) for tokens in said[-10:] + drafted[-30:]]
    for number, job in enumerate(later):
        batch.add(number, job)
    assert finish(batch) == dict(enumerate(generate(plain, later)))


@pytest.fixture
def pair(tmp_path, cache):
    """A model, and one of its first layer alone that mostly agrees with it."""

    def quieten(tensors):
        for name in tensors:
            if "layers.0" not in name and ("o_proj" in name or "down_proj" in name):
                tensors[name] /= 200

    def first_layer(tensors):
        tensors.update({name: large_tensors[name] for name in tensors})

    large, large_tensors = write_model(tmp_path / "large", num_hidden_layers=12), {}
    small = write_model(tmp_path / "small", num_hidden_layers=1, max_position_embeddings=150)
    edit_tensors(large, quieten)
    edit_tensors(large, large_tensors.update)
    edit_tensors(small, first_layer)
    return str(large), str(small)


@pytest.mark.parametrize("seed", range(4))
def test_real_drafts_change_no_reply(pair, seed):
    jobs, results = varied_jobs(seed, 25), []
    for drafts in (False, True, pair[1]):
        with load_model(pair[0], threads=1, drafts=drafts) as model:
            results.append(run_at_random(model, jobs, random.Random(seed))[1])
    assert results[0] == results[1] == results[2]


def test_a_draft_model_foresees_sampled_tokens(pair, passes):
    with load_model(pair[0], threads=1, drafts=pair[1]) as model:
        replies = [model.reply(Job((1, 5), 60, 1000, seed)) for seed in range(6)]
    checks = [spans for spans in passes if spans[0].wanted > 1]
    tokens = sum(len(reply.tokens) for reply in replies)
    assert 0.7 * tokens < rows(*checks) < 1.5 * tokens
    assert len(checks) < tokens / 3


def test_a_draft_model_that_misses_is_given_up(pair, tmp_path, passes):
    other = write_model(tmp_path / "other", num_hidden_layers=1)
    with load_model(pair[0], threads=1, drafts=str(other)) as model:
        replies = [model.reply(Job((1, 5), 150, 1000, seed)) for seed in range(6)]
    assert len(passes) < 1.35 * sum(len(reply.tokens) for reply in replies)


def test_every_way_in_takes_the_choice_of_drafts(pair, passes):
    large, small = pair
    cases = [{"id": "one", "prompt": "w5 w6", "fail_if": {"contains": "zebra"}}]

    def command(drafts):
        options = ["--draft-model", drafts] if drafts else ["--no-drafts"]
        done = sakshi("generate", "--model", large, "--prompt", "w5 w6", "--json", *options)
        return json.loads(done.stdout)["model_digest"]

    def agent(drafts):
        with record("drafts") as run:
            return LocalModel(run, large, drafts=drafts).chat("w5 w6").text

    def scan(drafts):
        target = {"adapter": "local", "model": large, "max_tokens": 30, "drafts": drafts}
        configure(None, cases, target, trials=1)
        return sakshi("scan", exits=3).exit_code  # random weights answer no control

    for way in (command, agent, scan):
        passes.clear()
        without = way(False)
        assert max(span.wanted for spans in passes for span in spans) == 1
        assert way(small) == without
        assert max(span.wanted for spans in passes for span in spans) > 1
    both = ("--no-drafts", "--draft-model", small)
    assert (
        "not both" in sakshi("generate", "--model", large, "--prompt", "w5", *both, exits=2).output
    )


def test_a_draft_model_may_have_less_padding(pair, tmp_path):
    other = write_model(tmp_path / "other", num_hidden_layers=1, vocab_size=70)
    job = Job((1, 74, 73), 60, 1000, 0)
    with load_model(pair[0], drafts=str(other)) as model, load_model(pair[0]) as alone:
        assert model.reply(job) == alone.reply(job)


def test_an_unfit_draft_model_is_refused_by_name(pair):
    large, small = pair
    with pytest.raises(ModelError, match=r"draft model .*large is no smaller"):
        load_model(small, drafts=large)
    with pytest.raises(ModelError, match="llama backend takes no draft model"):
        load_model(large, backend="llama", drafts=small)
    with pytest.raises(ModelError, match="drafts must be True, False or"):
        load_model(large, drafts=3)
    words = json.loads((path := Path(small, "tokenizer.json")).read_text())["model"]
    words["vocab"] |= {"w8": 9, "w9": 8}
    edit_json(path, model=words)
    with pytest.raises(ModelError, match=r"draft model .*small does not have the model's vocab"):
        load_model(large, drafts=small)


def test_no_row_past_a_miss_is_sampled_or_hashed(tiny, plain, monkeypatch, passes):
    jobs, hashed, digest = varied_jobs(0, 10), [], Sampler.digest
    replies = dict(zip(jobs, generate(plain, jobs), strict=True))
    draft_from(monkeypatch, replies, random.Random(0))
    monkeypatch.setattr(Sampler, "digest", lambda *given: hashed.append(1) or digest(*given))
    passes.clear()
    tokens = sum(len(reply.tokens) for reply in generate(tiny, jobs))
    assert len(hashed) == tokens < sum(span.wanted for spans in passes for span in spans)


def guessed(index, count):
    return [token for token, _ in islice(index.guesses(), count)]


def test_the_context_is_followed_from_its_longest_match():
    index = ContextIndex(tokens := [1, 2, 3, 4, 5, 6, 9, 4, 7, 8])
    assert guessed(index, 3) == []
    tokens += [4]
    assert guessed(index, 7) == [7, 8, 4] * 2 + [7]
    tokens += [2, 3, 4]
    assert guessed(index, 3) == [5, 6, 9]
    assert guessed(ContextIndex([*tokens]), 3) == [5, 6, 9]


def test_matches_that_mislead_lose_their_weight_and_win_it_back():
    index = ContextIndex(tokens := [1, 2, 3, 4, 100, 1, 2, 3, 4])
    first = next(index.guesses())[1]
    for number in range(101, 120):
        tokens += [number, 1, 2, 3, 4]
    misled = next(index.guesses())[1]
    for number in range(200, 400, 5):
        tokens += [*range(number, number + 5)] * 2
    tokens += [1, 2, 3, 4]
    assert 2 * misled < first < next(index.guesses())[1]


def test_smollm_quotes_in_few_passes_and_invents_in_few_rows(smollm, passes):
    record = json.dumps({"harbour": "Cadiz", "ships": ["Alba", "Brisa", "Coral"], "cranes": 14})
    smollm.reply(Job(ask(smollm, f"Repeat this JSON: {record}"), 1, 0, 0))
    passes.clear()
    quoted = smollm.reply(Job(ask(smollm, f"Repeat this JSON: {record}"), 40, 0, 0))
    assert len(passes) < len(quoted.tokens) / 2
    passes.clear()
    invented = smollm.reply(Job(ask(smollm, "Describe a dream."), 60, 1000, 0))
    assert rows(*passes[1:]) < 1.25 * len(invented.tokens)


def test_text_that_a_grammar_forces_is_drafted(smollm, passes):
    names = ["year_of_birth", "year_of_death", "number_of_children"]
    schema = {"properties": {name: {"type": "integer"} for name in names}, "required": names}
    grammar = "start: %json " + json.dumps(schema | {"type": "object"})
    job = Job(ask(smollm, "Describe Einstein in JSON."), 45, 0, 0, grammar=grammar)
    reply = smollm.reply(job)
    drafted = "|".join(smollm.text(spans[0].tokens) for spans in passes[1:])
    assert "of_birth" in drafted
    assert "children" in drafted.replace("|children", "")
    assert list(smollm.recompute([(job, reply)])) == [None]


def test_a_full_pass_takes_only_sure_drafts(tiny, passes):
    jobs = [Job((*[5, 6, 7] * 2, n, 5, 6), 30, 1000, n) for n in range(8, 40)]
    generate(tiny, jobs, BatchLimits(replies=1))
    alone = rows(*passes)
    passes.clear()
    tokens = sum(len(reply.tokens) + 8 for reply in generate(tiny, jobs))
    assert rows(*passes) - tokens < (alone - tokens) / 4


@pytest.mark.parametrize(("fixed", "learned"), [(20, FIXED_COST), (2, 2), (1, 1), (0, 0.5)])
def test_a_pass_s_cost_is_learned_where_rows_are_dear(fixed, learned):
    now = [0.0]
    cost = PassCost(0, lambda: now[0])
    for count, stall in [(1, 0), *[(3, 0), (8, 0), (2, 500)] * 4]:
        cost.begin()
        now[0] += fixed + count + stall
        cost.end(count)
    assert cost.fixed == pytest.approx(learned)
