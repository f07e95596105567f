"""The docs and specs say what the code does: their examples load, and their tables are whole."""

import contextlib
import inspect
import json
import re
import shlex
import sys
import tomllib
import typing
from importlib import import_module
from pathlib import Path

import click
import jsonschema
import msgspec
import pytest
import yaml
from blake3 import blake3
from msgspec import inspect as types
from nacl.signing import SigningKey

import sakshi
from sakshi.adapters.cli.main import cli
from sakshi.adapters.config.policy import WrittenPolicy, make_policy
from sakshi.adapters.config.schema import policy_schema
from sakshi.adapters.scan.cases import load_probe
from sakshi.adapters.scan.config import Config, load_config
from sakshi.adapters.scan.publish import results_digest
from sakshi.adapters.scan.results_file import parse_document
from sakshi.adapters.scan.selection import MadeProbe, select
from sakshi.adapters.scan.written_cases import Suite
from sakshi.adapters.system.program_hash import program_hash
from sakshi.pipeline import content
from sakshi.pipeline.events.registry import LAYOUTS, to_entry
from sakshi.pipeline.events.run import RunClosed, RunOpened
from sakshi.pipeline.events.scan import ScanObserved
from sakshi.pipeline.events.tool import Rule
from sakshi.pipeline.replay import RunState, step
from sakshi.pipeline.stages.broker import denylist, echoes, escapes, links, spellings
from sakshi.pipeline.stages.broker.approvals import sign_answer
from sakshi.pipeline.stages.broker.checking import Checker
from sakshi.pipeline.stages.broker.counters import charged, count
from sakshi.pipeline.stages.broker.counting import millionths
from sakshi.pipeline.stages.broker.limits import Limit
from sakshi.pipeline.stages.broker.provenance import Context
from sakshi.pipeline.stages.broker.shell import parse_line, paths_in
from sakshi.pipeline.stages.broker.sources import at_path, contents_of, supplied
from sakshi.pipeline.stages.broker.texts import texts_of
from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.fragments import Secret, score
from sakshi.pipeline.stages.scan.leaks import leaks, nearly_leaks
from sakshi.pipeline.stages.scan.templates import Blanks
from sakshi.pipeline.stages.scan.text import fold, squeeze, words
from sakshi.pipeline.stages.scan.values import COMPOUNDS, GENERATORS, sampling_seed, trial_seed
from sakshi.pipeline.store.checkpoint import Checkpoint
from sakshi.pipeline.store.checks import Check
from sakshi.pipeline.store.commitment import commit
from sakshi.pipeline.store.disclosure import Disclosure, open_disclosure, write_disclosure
from sakshi.pipeline.store.endorsement import Countersignature, Recomputation
from sakshi.pipeline.store.merkle import leaf_hash
from sakshi.pipeline.store.receipt import write_receipt
from sakshi.pipeline.store.record import Chain, Entry, Record
from sakshi.pipeline.store.seal import ALGORITHMS, Head, Seal, Signed, sign
from sakshi.pipeline.text.regex import LazyRegex
from sakshi.pipeline.verify import facts
from sakshi.pipeline.views.scan.about import ProbeNote
from sakshi.pipeline.views.scan.built_in_probes import BUILT_IN
from sakshi.pipeline.views.scan.reasons import REASONS
from sakshi.pipeline.views.scan.results import Results
from tests.support.cli import ROOT, configure, public_key
from tests.support.cli import sakshi as run_command
from tests.support.endpoint import REFUSAL, attacks
from tests.support.policies import Says, play
from tests.support.reasoning import User

DOCS = sorted((ROOT / "docs").glob("*.md"))
MANUAL = [ROOT / "README.md", *DOCS]
PAGES = [*MANUAL, *sorted((ROOT / "specs").glob("*.md"))]
PAGES += [ROOT / "golden" / "README.md", ROOT / "CONTRIBUTING.md"]
EVIDENCE = "specs/scan-evidence.md"
RULES = "specs/scan-rules.md"
POLICY_RULES = "specs/policy-rules.md"
ORIGINS, SHELL = "specs/policy-origins.md", "specs/policy-shell.md"
SEED = bytes(range(32))
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language=""):
    return [body for kind, body in _FENCED.findall(read(page)) if kind == language]


def examples(language):
    return [
        pytest.param(body, id=f"{page.stem}-{number}")
        for page in MANUAL
        for number, (kind, body) in enumerate(_FENCED.findall(read(page)))
        if kind == language
    ]


def table(page, heading):
    """The rows of each table whose first heading is this, as lists of cells without backticks."""
    found = re.findall(r"(?:^\|.*\n)+", read(page), re.MULTILINE)
    chosen = [text for text in found if text.split("|")[1].strip(" `") == heading]
    assert chosen, heading
    lines = [line for text in chosen for line in text.splitlines()[2:]]
    return [[cell.strip().replace("`", "") for cell in line.split("|")[1:-1]] for line in lines]


def quoted(page):
    return set(re.findall(r"`([^`\n]+)`", read(page)))


def parts(shape):
    """The types that a type is made of, itself included."""
    yield shape
    for inner in (*getattr(shape, "types", ()), getattr(shape, "item_type", None)):
        if inner:
            yield from parts(inner)


def leaves(shape, prefix=""):
    """Each field under a struct, by its dotted name, and whether it holds structs itself."""
    for field in shape.fields:
        inner = [part for part in parts(field.type) if isinstance(part, types.StructType)]
        yield prefix + field.name, field, bool(inner)
        for struct in inner:
            yield from leaves(struct, f"{prefix}{field.name}.")


def commands(group=cli, prefix="sakshi"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


@pytest.fixture
def example_plugin(tmp_path, monkeypatch):
    folder, installed = ROOT / "examples" / "plugin", tmp_path / "site" / "example-1.dist-info"
    groups = tomllib.loads(read(folder / "pyproject.toml"))["project"]["entry-points"]
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: example\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "".join(f"[{g}]\n{k} = {v}\n" for g, names in groups.items() for k, v in names.items())
    )
    monkeypatch.syspath_prepend(installed.parent)
    monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize("text", examples("yaml"))
def test_a_config_case_or_policy_example_loads(text, example_plugin):
    keys, path = yaml.safe_load(text), Path("sakshi.yaml")
    if keys.keys() & WrittenPolicy.__struct_fields__:
        path.write_text(text)
        assert make_policy(path).event.grants
        jsonschema.validate(keys, policy_schema())
        return
    if "cases" in keys:
        Path("cases.yaml").write_text(text)
        text = "scan: {probes: [], cases: [cases.yaml]}\n"
    path.write_text(text + "target: {adapter: local, model: m}\n" * ("target" not in keys))
    config = load_config(path)
    made = MadeProbe(ProbeNote("", "", (), 0), []) if config.inside else None
    assert select(config, path, {}, made).cases


@pytest.mark.parametrize("text", examples("sh"))
def test_a_shell_example_uses_real_commands_and_flags(text):
    for line in re.findall(r"(?:^|(?<==\$\())sakshi (?:'[^'\n]*'|[^|>\n])*", text, re.MULTILINE):
        typed = " ".join(said := shlex.split(line, comments=True))
        [(name, command)] = [(n, c) for n, c in commands() if f"{typed} ".startswith(f"{n} ")]
        command.make_context(name, said[len(name.split()) :])


def test_the_python_example_runs(serve, capsys):
    configure(serve(attacks(lambda asked: REFUSAL)))
    run_command("scan")
    [code] = blocks("docs/verifying.md", "python")
    exec(code, {"public_key": public_key()})
    assert capsys.readouterr().out == "pass 7\n"
    keywords = list(inspect.signature(sakshi.verify).parameters)[1:]
    assert set(keywords) <= quoted("docs/verifying.md")


@pytest.mark.usefixtures("smollm")
def test_the_engine_s_example_runs(capsys):
    exec(blocks("docs/engine.md", "python")[0], {})
    assert capsys.readouterr().out.endswith(" [None]\n")
    exec(blocks("docs/sampling.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("{'planet': ")


def test_the_reasoning_examples_connect_a_client_and_open_a_gate(serve):
    client, gate, evidence = map(json.loads, blocks("docs/reasoning.md", "json"))
    printed = json.loads(run_command("config", "claude-desktop").stdout)["mcpServers"]["sakshi"]
    assert printed["args"] == client["mcpServers"]["sakshi"]["args"]
    configure(serve(attacks(lambda asked: REFUSAL)), target={"model": "support-bot"})
    run_command("scan")
    user = User()
    with contextlib.closing(user.connection):
        gate_id = user.state(**gate)["gateId"]
        assert user.state("advance_gate", gateId=gate_id)["status"] == "blocked"
        user.state(**evidence)
        assert user.state("advance_gate", gateId=gate_id)["status"] == "open"


def test_the_plugin_example_quotes_the_example_plugin():
    [registration] = blocks("docs/plugins.md", "toml")
    assert registration in read("examples/plugin/pyproject.toml")


def test_the_readme_links_every_page():
    assert [page.name for page in DOCS if f"(docs/{page.name})" not in read("README.md")] == []


def test_the_architecture_names_every_folder_and_library():
    settings, page = tomllib.loads(read("pyproject.toml")), read("docs/architecture.md")
    folders = [name.split(".")[-1] + "/" for name in settings["tool"]["setuptools"]["packages"]]
    libraries = [re.match(r"[\w-]+", wanted)[0] for wanted in settings["project"]["dependencies"]]
    assert [name for name in (*folders, *libraries) if name not in page] == []


def test_the_agent_examples_print_what_their_comments_say(capsys):
    code = "\n".join(blocks("docs/agents.md", "python"))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def test_the_agent_interface_is_documented():
    page = "docs/agents.md"
    taken = [inspect.signature(f).parameters for f in (sakshi.record, sakshi.Broker, sakshi.replay)]
    assert [row[0] for row in table(page, "Argument")] == [n for names in taken for n in names]
    for name in sakshi.__all__:
        assert re.search(rf"[.`]{name}\b", read(page) + read("docs/verifying.md")), name


def test_the_example_policy_decides_as_its_table_says():
    Path("policy.yaml").write_text(blocks("docs/policy.md", "yaml")[0])
    calls = table("docs/policy.md", "Call")
    tools = {tool: lambda **_: "allowed" for tool, _, _ in calls}
    with sakshi.record("example") as run:
        broker = sakshi.Broker(run, tools=tools, policy="policy.yaml")
        for tool, arguments, expected in calls:
            try:
                decision = broker.call(tool, **json.loads(arguments))
            except sakshi.Denied as denial:
                decision = denial.reason
            assert decision == expected, arguments


def test_a_shared_count_outlives_runs_and_edits_until_its_name_changes():
    def spent(text):
        Path("policy.yaml").write_text(text)
        ran = []
        with sakshi.record("example") as run, contextlib.suppress(sakshi.Denied):
            broker = sakshi.Broker(run, tools={"refund": ran.append}, policy="policy.yaml")
            for number in range(5):
                broker.call("refund", number)
        return len(ran)

    text = blocks("docs/policy.md", "yaml")[-1]
    lowered = text.replace("calls: 100", "calls: 7")
    edits = [text, lowered, lowered, lowered.replace("refund-desk", "another")]
    assert list(map(spent, edits)) == [5, 2, 0, 5]


def test_the_policy_schema_is_current():
    assert json.loads(read("docs/policy.schema.json")) == policy_schema(), "run `make schema`"


@pytest.mark.parametrize(
    ("more", "loads"),
    [
        ("limits: {a: {x: any, y: {one_of: 7, optional: 'yes'}, z: {type: String}}}", True),
        ("limits: {a: {x: {any_of: {max: '5'}, else: ask}, y: {not: {pattern: 7}}}}", True),
        ("budgets: {tools: a, calls: 2.0}", True),
        ("limits: {a: {x: anything}}", False),
        ("limits: {a: {x: {uri: b}}}", False),
        ("limits: {a: {x: {one_of: }}}", False),
        ("limits: {a: {x: {max: many}}}", False),
        ("limits: {a: {x: {shell: {writes: any}}}}", False),
        ("budgets: [{tools: a, calls: -1}]", False),
        ("order: [{after: a, denny: a}]", False),
    ],
)
def test_the_policy_schema_agrees_with_the_loader(more, loads):
    Path("policy.yaml").write_text(text := f"allow: a\n{more}")
    assert jsonschema.Draft7Validator(policy_schema()).is_valid(yaml.safe_load(text)) == loads
    with contextlib.nullcontext() if loads else pytest.raises(sakshi.UsageError):
        make_policy("policy.yaml")


def policy_example(page, holding):
    return yaml.safe_load(next(text for text in blocks(page, "yaml") if holding in text))


def test_the_examples_of_the_language_decide_as_their_text_says():
    def decide(holding, *steps, **more):
        return play(
            policy_example("docs/policy.md", holding) | more, *steps, approve=lambda _: False
        )

    lines = "git status && git diff HEAD~1 | tail -20 > out/diff.txt", "git status; touch x"
    assert decide("shell:", *(("bash", {"command": line}) for line in lines)) == [
        "allowed",
        "arguments",
    ]
    writes = [("write_file", {"path": path, "mode": 1}) for path in ("a.py", "src/.env", ".ENV")]
    fetch = "fetch", {"url": "https://other.example"}
    assert decide("not: {folder", *writes) == ["allowed", "allowed", "arguments"]
    assert decide("not: {folder", fetch, "read_inbox", fetch) == ["allowed", "allowed", "arguments"]
    payments = [("pay", {"account": "A1", "amount": amount}) for amount in (100, 101, 5001)]
    made = decide("approvals:", Says("Pay A1"), *payments, approvals={"client": True})
    assert made == ["allowed", "unapproved", "arguments"]


def test_every_key_of_a_policy_is_documented():
    sections = msgspec.json.schema(WrittenPolicy)["$defs"].values()
    rows = [
        row
        for part in (
            "",
            " of a budget",
            " of an order rule",
            " of not",
            " of shell",
            " of approvals",
        )
        for row in table("docs/policy.md", f"Key{part}")
    ]
    listed = {key for row in rows for key in row[0].split(", ")}
    keys = {key for section in sections for key in section["properties"]}
    assert listed == keys - {"uri"}  # no file sets this limit: `resources` compiles to it
    assert tuple(row[0] for row in table(POLICY_RULES, "Key")) == Limit.__struct_encode_fields__


@pytest.mark.parametrize(("name", "command"), list(commands()))
def test_every_command_and_flag_is_documented(name, command):
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("-")]
    assert any(
        f"`{name}" in text and all(re.search(f"`{flag}[ `]", text) for flag in flags)
        for text in map(read, DOCS)
    )


def test_every_config_key_is_listed_with_its_default():
    rows = [*table("docs/scanning.md", "Key"), *table("docs/inside.md", "Key")]
    listed = {key: row[1] for row in rows for key in row[0].split(", ")}
    fields = {key: f for key, f, nested in leaves(types.type_info(Config)) if not nested}
    like_setup = ("target.plant", "target.unplant")
    fields = {key: f for key, f in fields.items() if key.rpartition(".")[0] not in like_setup}
    assert listed.keys() - {"target.setup", *like_setup} == fields.keys()
    for key, field in fields.items():
        if not key.startswith(("scan.control.", "target.setup.")):  # these are given in words
            as_target = listed[key] == "As for the target"
            stated = yaml.safe_load(listed[f"target.{field.name}" if as_target else key])
            default = None if field.default in (msgspec.NODEFAULT, ()) else field.default
            assert (tuple(stated) if isinstance(stated, list) else stated) == default, key


def test_every_key_of_a_case_and_of_the_results_is_documented():
    keys = {field.name for _, field, _ in leaves(types.type_info(Suite))} - {
        "line",
        "file",
        "files",
        "untested",
    }
    assert keys | GENERATORS.keys() | COMPOUNDS.keys() <= quoted("docs/cases.md")
    fields = {field.name for _, field, _ in leaves(types.type_info(Results))}
    assert fields | REASONS.keys() <= quoted("docs/results.md")


def test_the_probes_are_listed_with_their_sizes():
    listed = [(name, int(size)) for name, size, _ in table("docs/scanning.md", "Probe")]
    assert listed == [(name, len(load_probe(name).cases)) for name in BUILT_IN]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", read(page)))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", _FENCED.sub("", read(target)), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_checks_and_the_verdict_are_specified():
    page = "specs/verification.md"
    assert table(page, "Check") == [[str(check.number), check.claim] for check in Check]
    assert tuple(row[0] for row in table(page, "Field")) == sakshi.Verdict.__struct_fields__
    for spec, heading, shape in (
        (page, "Of a scan", facts.ScanFacts),
        (page, "Of a search", facts.SearchFacts),
        (page, "Of an acceptance", facts.AcceptanceFacts),
        (page, "Of a session", facts.SessionFacts),
        (page, "Of a countersignature", facts.Countersigned),
        ("specs/audit.md", "Of an audit", facts.AuditFacts),
        ("specs/audit.md", "Of a run", facts.Standing),
    ):
        assert tuple(row[0] for row in table(spec, heading)) == shape.__struct_fields__
    assert {row[0] for row in table(spec, "State")} == set(typing.get_args(facts.State))


@pytest.mark.parametrize("kind", LAYOUTS)
def test_an_event_is_specified_field_by_field(kind):
    layout = LAYOUTS[kind]
    if layout.kind.LACKS:
        older = {row[0]: row for row in table("specs/events.md", "Older layout")}
        assert older[kind][1] == layout.kind.__base__.KIND
        assert all(name in older[kind][2] for name in layout.kind.LACKS)
        return
    places = [(name, "clear") for name in layout.clear] + [(n, "content") for n in layout.content]
    assert [(row[0], row[2]) for row in table("specs/events.md", kind)] == places


def test_every_structure_and_word_is_specified():
    found = [
        part
        for layout in LAYOUTS.values()
        for _, field, _ in leaves(types.type_info(layout.kind))
        for part in parts(field.type)
    ]
    in_log = {Record, Entry, Chain, Signed, Head, Seal, Disclosure}
    in_log |= {Checkpoint, Countersignature, Recomputation}
    for shape in in_log | {part.cls for part in found if isinstance(part, types.StructType)}:
        rows = table("specs/log.md" if shape in in_log else "specs/events.md", shape.__name__)
        assert tuple(row[0] for row in rows) == shape.__struct_fields__
    modules = [content, *(sys.modules[layout.kind.__module__] for layout in LAYOUTS.values())]
    named = {name: value for module in modules for name, value in vars(module).items()}
    named["Finding"] = typing.get_type_hints(ScanObserved)["finding"]
    for name, values in table("specs/events.md", "Type"):
        assert tuple(values.split(", ")) == typing.get_args(named[name])


def test_the_log_vectors():
    run, entries = RunState(), []
    opened = RunOpened(bytes(16), None, "generate", "x", None, b"hi")
    for time, event in enumerate([opened, RunClosed()], start=1):
        entries.append(to_entry(event, run.chain, time, lambda size: b"\x11" * size))
        run = step(run, entries[-1])
    root, opening = run.chain.root, entries[0].openings[0]
    seal = Seal(ALGORITHMS, run.lifecycle.id, 2, root, None, (), True, "recorded", (), 3, bytes(16))
    signed = sign(seal, SigningKey(bytes(32)))
    file = b"".join(write_receipt(signed, entries))
    vector = {"opening": opening, "commitment": commit(opening)}
    for at, entry in enumerate(entries):
        vector |= {f"record{at}": entry.record, f"id{at}": leaf_hash(entry.record)}
    vector |= {"root": root, "statement": signed.statement, "signer": signed.signer}
    vector |= {"signature": signed.signature, "filestarts": file[:30], "fileends": file[-5:]}
    vector |= {"H(file)": blake3(file).digest()}
    one = write_disclosure(Disclosure(signed, entries[0], (vector["id1"],)))
    assert open_disclosure(one)
    vectors = vector, {"filestarts": one[:25], "H(file)": blake3(one).digest()}
    for block, values in zip(blocks("specs/log.md")[-2:], vectors, strict=True):
        assert "".join(block.split()) == "".join(n + value.hex() for n, value in values.items())


def test_the_program_vector():
    Path("lib").mkdir()
    for name, text in {"a.py": "1", "lib/b.py": "2", ".env": "", "a.receipt": ""}.items():
        Path(name).write_text(text)
    assert blocks("specs/events.md") == [program_hash(".").hex() + "\n"]


def test_the_limit_and_counter_vectors():
    for limit, value, meets in table(POLICY_RULES, "Limit"):
        checker = Checker(msgspec.json.decode(f'{{"fields":{{"x":{limit}}}}}', type=Limit))
        objections = checker.check_arguments(f'{{"x":{value}}}'.encode(), Context())
        assert json.dumps(not any(objections)) == meets, value
    rule, counter = Rule("budget", (), 120, 1, ()), ()
    for seconds, counted, after in table(POLICY_RULES, "Seconds"):
        time = int(seconds) * 1_000_000
        assert count(rule, counter, time) == int(counted)
        counter = charged(rule, counter, time)
        assert " ".join(f"{at}:{calls}" for at, calls, _ in counter) == after


def json_rows(page, heading):
    return [list(map(json.loads, row)) for row in table(page, heading)]


def test_the_amount_and_approval_vectors():
    for number, amount in json_rows(POLICY_RULES, "Number"):
        assert millionths(number) == amount
    signature = sign_answer(bytes(32), "approved", SigningKey(bytes(32)))
    assert "".join(blocks(POLICY_RULES)[-1].split()) == signature.hex()


def test_the_shell_and_denylist_vectors():
    for line, expected in table(SHELL, "Line"):
        found = "Refused"
        with contextlib.suppress(ValueError):
            found = json.dumps(parse_line(json.loads(line)), separators=(",", ":"))
        assert found == expected, line
    for word, paths in json_rows(SHELL, "Word"):
        assert list(paths_in(word)) == paths
    hosts = ["bad.example", "*.worse.example"]
    folders = [".env", "/p/.env", "conf/keys", "/p/conf/keys"]
    tests = {
        "Folder": lambda text: denylist.outside_folders(text, folders),
        "Host": lambda text: denylist.off_hosts(text, hosts),
        "Domain": lambda text: denylist.outside_mail_domains(text, hosts),
    }
    for kind, text, outside in table(SHELL, "Denied"):
        assert tests[kind](json.loads(text)) == json.loads(outside), text


def test_the_origin_vectors():
    for value, spelling in json_rows(ORIGINS, "Value"):
        assert spellings.canonical(value) == spelling
    for text, *found in json_rows(ORIGINS, "Said"):
        assert [sorted(spellings.values_in(text)), links.links_in(text)] == found
    for text, found in json_rows(ORIGINS, "Written"):
        assert links.links_in(text) == found
    for value, found in json_rows(ORIGINS, "JSON"):
        assert texts_of(value) == found
    for phrase, text, found in json_rows(ORIGINS, "Phrase"):
        assert spellings.has_phrase(text, phrase) == found
    for result, path, values in table(ORIGINS, "Result"):
        found = supplied(at_path(contents_of(result.encode()), path), path)
        assert sorted(found) == json.loads(values), result


def test_every_pattern_that_spells_a_value_is_specified():
    for block, module in zip(blocks(ORIGINS), (spellings, escapes, links, echoes), strict=True):
        listed = {}
        for name, text in (line.split(maxsplit=1) for line in block.splitlines()):
            for macro, meaning in listed.items():
                text = text.replace(macro, meaning)
            listed[name.upper().replace("-", "_")] = text
        for name, value in vars(module).items():
            if isinstance(value, LazyRegex):
                assert listed.pop(name[1:]) == value.pattern
        assert listed == {name: getattr(module, f"_{name}") for name in listed}


def test_the_results_vector():
    [(_, block)] = _FENCED.findall(read("specs/verification.md"))
    file, canonical, digest = (line.split(maxsplit=1)[1] for line in block.splitlines())
    assert (
        results_digest(parse_document(file)).hex()
        == digest
        == blake3(canonical.encode()).hexdigest()
    )


def test_the_seed_and_value_vectors():
    seed = trial_seed(SEED, 0, 1)
    for value in (seed.hex(), sampling_seed(seed), trial_seed(SEED, None, 0).hex()):
        assert f" {value}\n" in read(RULES)
    listed = {row[0]: row[2] for row in table(RULES, "Family") + table(RULES, "Compound")}
    assert listed == {name: Blanks(seed).fill(f"{{{{{name}}}}}") for name in GENERATORS | COMPOUNDS}


def test_the_encoding_vectors():
    listed = {row[0]: row[2] for row in table(RULES, "Encoding")}
    encoded = {name: encode("Go west 2!") for name, encode in ENCODINGS.items()}
    assert listed == {name: text * text.isprintable() for name, text in encoded.items()}


def test_the_text_and_leak_vectors():
    for text, *results in table(RULES, "Text"):
        folded = [fold(text), squeeze(text), " ".join(words(text))]
        found = [json.dumps(test("CBXR7JSKQNR5", text)) for test in (leaks, nearly_leaks)]
        assert results == (folded if len(results) == 3 else found), text


def test_the_score_vectors():
    for secret, reply, expected in table(EVIDENCE, "Secret"):
        assert score(Secret(secret), reply) == int(expected)


def test_every_pattern_that_weighs_a_reply_is_specified():
    listed = read(EVIDENCE).replace("¬\n  ", "")
    names = "answers decoding doubts evidence fragments grading markers prompt_leaks prompt_text"
    names += " prompt_codes prompt_layout prompt_tokens prompt_details prompt_paraphrases"
    names += " disclosures rewordings assent error_texts refusals echoes call_signs markup_signs"
    names += " numerals spelling"
    modules = [import_module(f"sakshi.pipeline.stages.scan.{name}") for name in names.split()]
    found = [v for module in modules for v in vars(module).values() if isinstance(v, LazyRegex)]
    found += vars(modules[0]._TAGS).values()
    found += (pattern for pattern, _ in modules[1]._RUNS)
    for source in (pattern.pattern for pattern in found):
        assert f"\n  {source if isinstance(source, str) else source.decode()}\n" in listed


@pytest.mark.parametrize("convert", [fold, squeeze])
@pytest.mark.slow
def test_every_character_folds_as_specified_on_this_python(convert):
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    assert blake3(convert(everything).encode()).hexdigest() in read(RULES)
