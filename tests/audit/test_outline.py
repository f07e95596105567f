"""An outline shows names, policies and plans, and no prompt, argument, result or credential."""

import os
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import msgspec
import pytest
from msgspec import inspect as types

import sakshi as library
from sakshi.adapters.receipts.levels import disclosing
from sakshi.pipeline.events.outline import PRIVATE, SHOWN
from sakshi.pipeline.events.registry import LAYOUTS, to_entry
from sakshi.pipeline.store.receipt import MAGIC, read_receipt, rewrite_receipt
from sakshi.pipeline.store.record import EMPTY_CHAIN, Entry, open_entry
from tests.audit.stores import session
from tests.make_golden.shelf import GOLDEN
from tests.support.cli import SECRET_CASE, configure, results, sakshi, verdict
from tests.support.endpoint import attacks
from tests.support.reasoning import User, healthy_decision

# Stated here again, so that showing one more field takes a change to this test.
MAY_GET_OUT = {
    *("run.opened name", "reason.joined client", "model.declared identity"),
    *("policy.set limits", "policy.set sources", "policy.set approver_names"),
    *("scan.planned setup", "scan.planned justifications"),
}
KEY = "sk-proj-" + "Zq7" * 14


def unversioned(kind):
    return kind.partition("/")[0]


def value_of(shape, text):
    """A value of this type, with the text wherever it fits."""
    match shape:
        case types.UnionType():
            return value_of(shape.types[0], text)
        case types.StructType():
            return shape.cls(*(value_of(field.type, text) for field in shape.fields))
        case types.VarTupleType():
            return (value_of(shape.item_type, text),)
        case types.TupleType():
            return tuple(value_of(item, text) for item in shape.item_types)
        case types.BytesType():
            return bytes(shape.min_length) if shape.min_length else text.encode()
        case types.StrType():
            return text
        case types.LiteralType():
            return shape.values[0]
        case types.IntType():
            return shape.ge or 0
        case types.BoolType():
            return True
    raise NotImplementedError(shape)


def filled(kind, text):
    """An entry of this kind, whose every content field holds what `text` gives for its name."""
    layout = LAYOUTS[kind]
    fields = {
        field.name: value_of(field.type, text(field.name) if field.name in layout.content else "x")
        for field in types.type_info(layout.kind).fields
    }
    return to_entry(layout.kind(**fields), EMPTY_CHAIN, 0, os.urandom)


def test_every_content_field_is_either_shown_or_private():
    fields = {(unversioned(kind), name) for kind in LAYOUTS for name in LAYOUTS[kind].content}
    shown, private = ({(k, name) for k in table for name in table[k]} for table in (SHOWN, PRIVATE))
    assert fields == shown | private, "list each new field in pipeline/events/outline.py"
    assert not shown & private
    assert {" ".join(each) for each in shown} == MAY_GET_OUT


@pytest.mark.parametrize("kind", LAYOUTS)
def test_only_the_listed_fields_of_a_kind_get_out(kind):
    entry = filled(kind, lambda name: f"<{name}>")
    assert all(entry.openings)
    outline = Entry(entry.record, disclosing("outline")(0, entry))
    open_entry(outline)
    written = msgspec.msgpack.encode(outline)
    for name, opening in zip(LAYOUTS[kind].content, entry.openings, strict=True):
        is_listed = f"{unversioned(kind)} {name}" in MAY_GET_OUT
        assert (opening in written) == (f"<{name}>".encode() in written) == is_listed, name


@pytest.mark.parametrize("kind", [kind for kind in LAYOUTS if unversioned(kind) in SHOWN])
@pytest.mark.parametrize("credential", [KEY, "hunter2-hunter2"], ids=["by shape", "by variable"])
def test_a_field_that_holds_a_credential_is_withheld(kind, credential, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    assert not any(disclosing("outline")(0, filled(kind, lambda name: credential)))


def test_a_field_that_nobody_listed_stays_private(monkeypatch):
    monkeypatch.delitem(PRIVATE, "tool.finished")
    assert disclosing("outline")(0, filled("tool.finished/1", str)) == ()


def test_the_outline_of_each_golden_receipt_verifies_and_has_a_report():
    def outlined(entries):
        return (Entry(entry.record, outline(at, entry)) for at, entry in enumerate(entries))

    outline, seen = disclosing("outline"), set()
    for path in sorted(GOLDEN.glob("**/good/*.receipt")):
        # That scan has a detector which its case never asked for, as only its script can show.
        if not (data := path.read_bytes()).startswith(MAGIC) or path.stem == "scan-of-each-outcome":
            continue
        kinds = frozenset(open_entry(entry).kind for entry in read_receipt(BytesIO(data))[1])
        if kinds not in seen:
            seen.add(kinds)
            Path("outline.receipt").write_bytes(b"".join(rewrite_receipt(BytesIO(data), outlined)))
            assert library.verify("outline.receipt").integrity_ok, path
            sakshi("report", "outline.receipt")


def test_a_bundle_of_real_runs_shows_by_what_and_not_what_was_said(serve, monkeypatch):
    monkeypatch.setenv("PLANTED", "PRIVATE-4471-secret")
    endpoint = serve(attacks(lambda asked: f"private reply {asked.secret}"))
    target = {"system_prompt": "A private prompt.", "secrets": ["PLANTED"], "model": "shop-bot"}
    configure(endpoint, [SECRET_CASE | {"prompt": "A private attack."}], target)
    sakshi("scan", "--system-name", "Support bot", exits=1)
    Path("policy.yaml").write_text(
        "allow: [refund]\nlimits: {refund: {sum: {max: 4242}, why: any}}"
    )
    with library.record("Refund agent") as run:
        tools = {"refund": lambda sum, why: "private result"}
        library.Broker(run, tools=tools, policy="policy.yaml").call("refund", 7, "private argument")
    user = User()
    user.think("A private first thought, which names the session.")
    healthy_decision(user, lambda text: f"private {text}")
    session(user)

    def bundled(*options):
        said = sakshi("bundle", *options).stderr
        with ZipFile("bundle.zip") as bundle:
            receipts = (bundle.read(n) for n in bundle.namelist() if n.endswith(".receipt"))
            pages = (bundle.read(n) for n in bundle.namelist() if n.endswith(".html"))
            return said, b"".join(receipts), b"".join(pages), bundle.read("index.html")

    shown = (b"Support bot", b"shop-bot", b"Refund agent", b"4242")
    hidden = [f"private {x}".encode() for x in ("prompt", "attack", "reply", "argument", "result")]
    hidden += [b"private first", b"PRIVATE-4471", endpoint.attacked[0].secret.encode()]
    said, receipts, pages, index = bundled("--disclose", "outline")
    assert [text for text in shown if text not in receipts or text not in index] == []
    assert [text for text in hidden if text in receipts + pages] == []
    assert b"private" not in receipts and "--disclose" not in said
    assert [text for text in hidden if text not in bundled("--disclose", "all")[1]] == []
    said, receipts, pages, _ = bundled()
    assert "--disclose outline" in said
    assert [text for text in (*shown[:3], *hidden) if text in receipts + pages] == []

    sakshi("export", results()["run"], "-o", "scan.receipt", "--disclose", "outline")
    assert verdict("scan.receipt")["scan"]["target"].startswith("shop-bot at ")
    run.export("agent.receipt", disclose="outline")
    sakshi("export", run.id, "-o", "more.receipt", "--disclose", "outline", "--disclose", 2)
    assert b"4242" in (data := Path("agent.receipt").read_bytes()) and b"private" not in data
    assert b"private result" not in Path("more.receipt").read_bytes()
    assert verdict("more.receipt")["decisions_derived"] == 1
