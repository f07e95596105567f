"""Negation, choices, sums, and limits and calls that depend on earlier calls."""

from decimal import Decimal
from pathlib import Path

import pytest

import sakshi as sk
from sakshi.adapters.config.policy import make_policy
from tests.support.policies import Says, play

OK = "allowed"


def on(limit, *values):
    policy = {"allow": ["act"], "limits": {"act": {"x": limit}}}
    return play(policy, *(("act", {"x": value}) for value in values))


def test_a_denylist_refuses_each_spelling_of_what_it_lists():
    assert on({"not": {"one_of": ["root", 7]}}, "ann", " ROOT", "7", 7.0, ["root"]) == [
        OK,
        *["arguments"] * 4,
    ]
    assert on({"not": {"pattern": ".*secret.*"}}, "a", "a\nsecret", 1) == [
        OK,
        "arguments",
        "arguments",
    ]
    hosts = "https://example.com/", "https://EVIL.example./", "https://a@evil.example"
    assert on({"not": {"host": "evil.example"}}, *hosts) == [OK, "arguments", "arguments"]


def test_a_denylist_looks_inside_a_text():
    eve = {"not": {"one_of": ["eve@evil.example", ""]}}
    assert (
        on(eve, "Eve <EVE@evil.example>", "bob@a.example,eve@evil.example", " ")
        == ["arguments"] * 3
    )
    assert on(eve, "steve@evil.example", "eve@evil.examples") == [OK, OK]
    assert on({"not": {"pattern": "evil"}}, "a@evil.example", "a") == ["arguments", OK]
    for pattern in ("rm .*", "^rm x$"):
        assert on({"not": {"pattern": pattern}}, "ls\nrm x\nls", "ls") == ["arguments", OK]


def test_a_decimal_counts_as_its_number_unless_that_would_round_it():
    amounts = "19.99", "20.00", "20.01", "20.000000000000000000001", "NaN", "sNaN", "-Infinity"
    assert on({"max": 20}, *map(Decimal, amounts)) == [OK, OK, *["arguments"] * 5]
    policy = {
        "allow": ["bill", "pay"],
        "sources": {"bills": {"bill": "total"}},
        "limits": {"pay": {"amount": {"from": ["user", "bills"]}}},
        "budgets": [{"tools": "pay", "sum": "amount", "max": 0.3}],
    }
    pay = [("pay", {"amount": Decimal(n)}) for n in ("0.15", "0.10", "0.20", "0.10")]
    tools = {"bill": lambda: {"total": Decimal("0.20")}}
    made = play(policy, Says("Pay 0.10"), "bill", *pay, tools=tools)
    assert made == [OK, "origin", OK, OK, "budget"]


@pytest.mark.parametrize("as_first_released", [False, True])
def test_a_decimal_reaches_its_tool_and_replays(monkeypatch, as_first_released):
    def agent(run, amount):
        broker = sk.Broker(run, ["pay"], {"pay": lambda amount: repr(amount)})
        return broker.call("pay", amount=Decimal(amount))

    with monkeypatch.context() as patch, sk.record("test") as run:
        if as_first_released:
            patch.setattr("sakshi.adapters.agent.values._fits_a_float", lambda _: False)
        assert agent(run, "19.90") == "Decimal('19.90')"
    with sk.replay(run.id) as again:
        assert agent(again, "19.90") == "Decimal('19.90')"
    with pytest.raises(sk.Diverged), sk.replay(run.id) as again:
        agent(again, "19.91")


def test_a_sum_names_a_parameter_however_that_is_passed():
    def broker(run, name):
        policy = {"allow": "pay", "budgets": [{"tools": "pay", "sum": name, "max": 5}]}
        return sk.Broker(run, tools={"pay": lambda amount: amount}, policy=policy)

    with sk.record("test") as run:
        with pytest.raises(sk.UsageError, match=r"'amout'.*Did you mean amount"):
            broker(run, "amout")
        assert broker(run, "amount").call("pay", 3) == 3
    with sk.replay(run.id) as again:
        assert broker(again, "amount").call("pay", 3) == 3
    with sk.record("test") as run, pytest.raises(sk.Denied, match="15 digits"):
        broker(run, "amount").call("pay", Decimal(1) / 3)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("cat docs/a .env", "the word '.env' of the command 'cat' is outside its limits"),
        ("git log; git push x", "the command 'git push' is not granted"),
        ("git log -p", "the command 'git log' is outside its limits"),
        ("git log > a", "the file 'a' after > is outside its limits"),
    ],
)
def test_a_shell_denial_names_the_word(line, said):
    commands = {"cat": {"each": {"folder": "docs"}}, "git log": {"max_length": 0}}
    policy = limiting({"shell": {"commands": commands, "writes": {"folder": "out"}}})
    with sk.record("test") as run, pytest.raises(sk.Denied, match=said):
        sk.Broker(run, ["act"], {"act": lambda x: x}, policy=policy).call("act", line)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("{max: 1,000}", "x.max is cut short by a comma"),
        ("{not: {one_of: a@x, b@x}}", "one_of is cut short by a comma"),
        ("{host: *.corp.example}", "quotes around a value that starts with"),
        ("{pattern: *a}", "quotes around a value that starts with"),
        ('{"<<": {max: 1}}', "<< is not a known key"),
    ],
)
def test_a_slip_in_yaml_is_refused_with_its_cause(limit, cause):
    Path("p.yaml").write_text(f"allow: act\nlimits: {{act: {{x: {limit}}}}}")
    with pytest.raises(sk.UsageError, match=cause):
        make_policy("p.yaml")


def test_only_a_plain_merge_key_merges():
    Path("p.yaml").write_text('allow: act\nlimits: {act: {"<<": any, <<: {x: any}}}')
    assert make_policy("p.yaml").limits["act"].keys() == {"<<", "x"}


def test_a_denied_folder_is_not_reached_through_a_link():
    Path(".git").mkdir()
    Path("door").symlink_to(".git")
    limit = {"folder": ".", "not": {"folder": [".git", ".env"]}}
    paths = "a.py", "./.git/config", ".ENV", "door/config"
    assert on(limit, *paths) == [OK, "arguments", "arguments", "vetoed"]


def test_any_of_takes_a_value_that_meets_one_choice():
    limit = {"any_of": [{"mail_domain": "example.com"}, {"type": "null"}]}
    assert on(limit, "a@example.com", None, "a@evil.example") == [OK, OK, "arguments"]


def test_a_shell_limit_checks_every_command_argument_and_redirection():
    Path("docs").mkdir()
    Path("docs/out").symlink_to("/")
    commands = {"git status": {"max_length": 0}, "cat": {"each": {"folder": "docs"}}}
    lines = {
        "git status && cat docs/a > out/a": OK,
        "git status; touch x": "arguments",
        "git status --help": "arguments",
        "git push": "arguments",
        "cat $(echo docs/a)": "arguments",
        "cat docs/a > .env": "arguments",
        "cat < docs/a": "arguments",
        "cat docs/out/etc/passwd": "vetoed",
    }
    assert on({"shell": {"commands": commands, "writes": {"folder": "out"}}}, *lines) == [
        *lines.values()
    ]


def test_a_limit_may_apply_only_after_a_call():
    limits = {"send": {"to": {"one_of": "ann", "after": "fetch"}}}
    bob, ann = ("send", {"to": "bob"}), ("send", {"to": "ann"})
    made = play({"allow": ["fetch", "send"], "limits": limits}, bob, "fetch", bob, ann)
    assert made == [OK, OK, "arguments", OK]


def test_a_call_may_need_another_to_have_succeeded():
    def test(passes):
        if not passes:
            raise OSError

    policy = {"allow": ["test", "deploy"], "order": [{"before": "test", "deny": "deploy"}]}
    steps = "deploy", ("test", {"passes": False}), "deploy", ("test", {"passes": True}), "deploy"
    assert play(policy, *steps, tools={"test": test}) == ["order", "raised", "order", OK, OK]


@pytest.mark.parametrize("shared", [{}, {"shared": "till"}])
def test_a_budget_adds_up_an_amount_exactly(shared):
    policy = {"allow": ["pay"], "budgets": [{"tools": "pay", "sum": "eur", "max": 0.3}], **shared}
    amounts = 0.1, -5, "0.1", 0.21, 1e308, 0.2, 0.000001, 0
    made = play(policy, *(("pay", {"eur": amount}) for amount in amounts), "pay")
    assert made == [OK, "arguments", "arguments", "budget", "budget", OK, "budget", OK, "arguments"]
    assert play(policy, ("pay", {"eur": 0.1})) == ["budget" if shared else OK]


def test_a_shared_sum_is_not_written_in_clear():
    policy = {
        "allow": ["pay"],
        "budgets": [{"tools": "pay", "sum": "eur", "max": 999}],
        "shared": "a",
    }
    play(policy, ("pay", {"eur": 123.456}), ("pay", {"eur": 1}))
    assert (123_456_000).to_bytes(4, "big") not in Path("withheld.receipt").read_bytes()


def test_a_later_policy_keeps_the_counts_and_knows_what_was_read():
    tools = dict.fromkeys(("pay", "fetch", "send"), lambda: None)
    first = {"allow": [*tools], "budgets": [{"tools": "pay", "calls": 5}]}
    edited = first | {"budgets": [{"tools": ["pay", "fetch"], "calls": 1}]}
    edited["order"] = [{"after": "fetch", "deny": "send"}]
    with sk.record("test") as run:
        for tool in ("pay", "fetch"):
            sk.Broker(run, tools=tools, policy=first).call(tool)
        for tool, reason in (("pay", "budget"), ("send", "rules it out")):
            with pytest.raises(sk.Denied, match=reason):
                sk.Broker(run, tools=tools, policy=edited).call(tool)
    assert sk.verify(run.id, require="derived")


def limiting(limit):
    return {"limits": {"act": {"x": limit}}}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (limiting({"from": "usr"}), "Did you mean user"),
        (limiting({"after": "fetch", "max": 1}), "not under allow"),
        (limiting({"else": "ask"}), "no limit that could fail"),
        (limiting({"else": "deny", "max": 1}), "ask"),
        (limiting({"not": {}}), "not is empty"),
        (limiting({"not": {"max": 1}}), "not a known key"),
        (limiting({"any_of": []}), "any_of is empty"),
        (limiting({"any_of": [{"max": 1, "else": "ask"}]}), "beside any_of"),
        (limiting({"shell": {"commands": {"eval": "any"}}}), "cannot be granted"),
        (limiting({"shell": {"commands": {"cat": {"folder": "a"}}}}), "under each"),
        ({"sources": {"user": {"act": "a"}}}, "built in"),
        ({"sources": {"a": {"fetch": "a"}}}, "not under allow"),
        ({"sources": {"a": {"act": "items[0].id"}}}, "Lists need no index"),
        ({"sources": {"a": {"act": "$.email"}}}, "no JSONPath"),
        (limiting({"not": {"one_of": "a@x, b@x"}}), "in brackets"),
        (limiting({"not": {"one_of": "a@x b@x"}}), "in brackets"),
        (limiting({"not": {"folder": ".git, .env"}}), "in brackets"),
        (limiting({"not": {"one_of": "*@evil.example"}}), "no wildcards"),
        (limiting({"not": {"one_of": [["a"]]}}), "not a list"),
        (limiting({"not": {"pattern": "a" * 9996}}), "10,000"),
        (limiting({"not": {"one_of": "a"}, "each": {"max": 1}}), "use each"),
        (limiting({"shell": {"commands": {"git": {"not": {"one_of": "push"}}}}}), "under each"),
        (limiting({"shell": {"commands": {"git": {"one_of": "log"}}}}), "under each"),
        (limiting({"shell": {"commands": {"git": {"any_of": {"pattern": "a"}}}}}), "under each"),
        (limiting({"shell": {"commands": {"head": {"each": {"max": 5}}}}}), "which are text"),
        (limiting({"shell": {"commands": {"a": {}}, "reads": {"each": {}}}}), "one file's name"),
        (limiting({"shell": {"commands": ["ls", "cat"]}}), "`ls: any`"),
        (limiting({"shell": ["ls", "cat"]}), "Its keys: commands"),
        ({"budgets": [{"tools": "act", "calls": 1, "per": "1M"}]}, "minutes or months"),
        ({"budgets": [{"tools": "act", "calls": 1, "per": "month"}]}, "30d for a month"),
        ({"order": [{"after": "act", "deny": "act", "within": "2 weeks"}]}, "7d for a week"),
        (limiting({}) | {"budgets": [{"tools": "*", "sum": "y", "max": 1}]}, "under limits.act"),
        ({"order": [{"deny": "act"}]}, "either after or before"),
        ({"order": [{"before": "act", "deny": "*"}]}, "must come first"),
        ({"budgets": [{"tools": "act", "sum": "x"}]}, "both sum and max"),
        ({"approvals": {"keys": {"ann": "abc"}}}, "64 hex digits"),
        ({"approvals": {"timeout": "1h"}}, "client: true"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(mistake, cause):
    with pytest.raises(sk.UsageError, match=cause):
        make_policy({"allow": "act", **mistake})
