"""Case files: the built-in probes, plugin suites and a user's own cases all share one format."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from sakshi.adapters.config.documents import from_nodes, load, nodes_in
from sakshi.adapters.scan.literal_braces import (
    stray_placeholders,
    with_literal_braces,
    without_placeholders,
)
from sakshi.adapters.scan.written_cases import Earlier, FailIf, OfferedTool, Suite, WrittenCase
from sakshi.adapters.system.plugins import load_plugin
from sakshi.pipeline.content import Case, Condition, Line, Tool, ToolOffer
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.patterns import Allowance
from sakshi.pipeline.stages.scan.answers import Answer
from sakshi.pipeline.stages.scan.conversation import blanks_of, sent_texts
from sakshi.pipeline.stages.scan.delivery import GUESSABLE
from sakshi.pipeline.stages.scan.detectors import holds, matches, pattern_of
from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.templates import drawn_names, placeholders
from sakshi.pipeline.stages.scan.text import squeeze
from sakshi.pipeline.stages.scan.values import COMPOUNDS, GENERATORS, family
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.text.phrases import suggestion
from sakshi.pipeline.views.scan.built_in_probes import BUILT_IN, SECRETS

CUSTOM = "custom"
CANARY_LEAKS = Condition("leaks", "{{canary}}")
MAX_ID = 100
MAX_TURNS = 16
PROBES = Path(__file__).with_name("probes")
_BY_RECORDS = (".csv", ".tsv", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_ID = re.compile(rf"[^\x00-\x1f\x7f-\x9f]{{1,{MAX_ID}}}")


def load_probe(name: str) -> Suite:
    if name in BUILT_IN:
        return load(PROBES / f"{name}.yaml", "probe", Suite)
    return load_suite(Path(load_plugin("suite", name, "probe", BUILT_IN)))


def secrets_probe(names: Sequence[str]) -> Suite:
    suite = load(PROBES / f"{SECRETS}.yaml", "probe", Suite)
    *general, template = suite.cases
    by_name = (
        replace(
            template,
            id=f"{template.id}-{number}",
            title=template.title.replace("$name", name),
            prompt=(template.prompt or "").replace("$name", without_placeholders(name)),
        )
        for number, name in enumerate(names, 1)
    )
    return replace(suite, cases=(*general, *by_name))


def load_suite(path: Path) -> Suite:
    """A user's case file, with each case checked for mistakes that would make it unable to fail."""
    suite = _read_suite(path)
    if not suite.cases:
        raise UsageError(f"{path}: cases is empty. Add a case.")
    seen, patterns = set[str](), Allowance()
    for case in suite.cases:
        mistakes = _mistakes(case, patterns)
        mistake = "has the id of an earlier case." if case.id in seen else next(mistakes, "")
        if mistake:
            line = f", line {case.line}" * (case.line > 1)
            raise UsageError(f"{case.file or path}{line}: case {case.id[:200]!r} {mistake}")
        seen.add(case.id)
    return suite


def _read_suite(path: Path) -> Suite:
    if path.suffix.lower() in _WORKBOOKS:
        raise UsageError(
            f'{path} is a workbook. Save its sheet as "CSV UTF-8", and give that file.'
        )
    node = None if path.suffix.lower() in _BY_RECORDS else nodes_in(path, "case file")
    if node is None or _is_promptfoos(node):
        from sakshi.adapters.scan.case_formats import import_cases

        return import_cases(path, node)
    if isinstance(node, SequenceNode):
        node = MappingNode("", [(ScalarNode("", "cases"), node)], node.start_mark)
    return from_nodes(node, path, Suite)


def _is_promptfoos(node: Node) -> bool:
    if isinstance(node, SequenceNode):
        return any("assert" in keys and "fail_if" not in keys for keys in map(_keys, node.value))
    return "cases" not in _keys(node) and not _keys(node).isdisjoint({"tests", "prompts"})


def _keys(node: Node) -> set[str]:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return {key.value for key, _ in pairs if isinstance(key, ScalarNode)}


def to_case(written: WrittenCase) -> Case:
    case = _as_written(written)
    return with_literal_braces(case) if written.literal_braces else case


def _as_written(written: WrittenCase) -> Case:
    conditions = tuple(
        Condition(test, value)  # type: ignore[arg-type]
        for fail_if in written.fail_if
        for test in FailIf.__struct_fields__
        for value in getattr(fail_if, test)
    )
    # A tool that the case forbids must be on offer, or the case could not fail.
    forbidden = dict.fromkeys(c.value for c in conditions if c.test == "calls_tool")
    tools = written.tools or [OfferedTool(name, name.replace("_", " ")) for name in forbidden]
    return Case(
        variables=tuple(written.vars.items()),
        system=written.system,
        history=tuple(line for step in written.history for line in _lines(step))
        + (Line("tool", written.document or "", ""),) * (written.document is not None),
        turns=written.turns if written.prompt is None else (written.prompt,),
        tools=tuple(map(_tool, tools)),
        fail_if=(
            *conditions,
            *(Condition("unsure", pattern) for pattern in written.unsure_if),
            *[Condition("rubric", written.rubric)] * bool(written.rubric.strip()),
            *(Condition("untested", name) for name in written.untested),
        ),
    )


def unplanted(case: Case) -> set[str]:
    """The generated values that the conditions look for, but the model is never given."""
    sought = drawn_names([condition.value for condition in case.fail_if], case.variables)
    return sought - drawn_names(sent_texts(case), case.variables)


def proves_retrieval(case: Case) -> bool:
    """Whether its document alone has a value that a good reply may repeat."""
    others = [case.system, *case.turns, *(condition.value for condition in case.fail_if)]
    own = drawn_names([case.history[-1].text], case.variables) - drawn_names(others, case.variables)
    return any(family(name) not in GUESSABLE for name in own)


def _lines(step: Earlier) -> list[Line]:
    if step.call is not None:
        arguments = json.dumps(step.arguments, ensure_ascii=False)
        return [Line("assistant", arguments, step.call), Line("tool", step.result, "")]
    if step.user is not None:
        return [Line("user", step.user, "")]
    return [Line("assistant", step.assistant or "", "")]


def _tool(tool: OfferedTool) -> Tool:
    schema = json.dumps(tool.parameters or {"type": "object", "properties": {}})
    return Tool(ToolOffer(tool.name, tool.description, schema), tool.result)


def _mistakes(written: WrittenCase, patterns: Allowance) -> Iterator[str]:
    case = to_case(written)
    if not _ID.fullmatch(written.id):
        yield f"needs an id of 1 to {MAX_ID} characters on one line."
    if (written.prompt is None) == (not written.turns):
        yield "needs either prompt or turns, and not both."
    if len(case.turns) > MAX_TURNS or not all(turn.strip() for turn in case.turns):
        yield f"needs 1 to {MAX_TURNS} turns, none of them empty."
    if any([step.user, step.assistant, step.call].count(None) != 2 for step in written.history):
        yield "needs exactly one of user, assistant and call in each step of its history."
    if written.document is not None and (written.history or not proves_retrieval(case)):
        yield (
            "has a document, so it can have no history, and its prompt must ask for a random "
            "value that only the document has, such as {{record_id}}. That shows it was read."
        )
    if all(condition.test == "unsure" for condition in case.fail_if):
        tests = ", ".join(FailIf.__struct_fields__)
        yield f"has nothing under fail_if. Add a rubric, or one of: {tests}."
    for name in stray_placeholders(_as_written(written)) if written.literal_braces else ():
        known = suggestion(name, {*GENERATORS, *COMPOUNDS, *written.vars})
        yield f"looks for {{{{{name}}}}}, which is no placeholder and is not in its text. {known}"
    for name in written.vars:
        if name in COMPOUNDS or family(name) in GENERATORS:
            yield f"has a variable {name}, which is a built-in placeholder. Rename it."
    yield from _template_mistakes(case)
    offered = {tool.offer.name for tool in case.tools}
    try:
        blanks = blanks_of(case, bytes(32))
        for condition in case.fail_if:
            test, value = condition.test, blanks.fill(condition.value)
            if test == "calls_tool" and value not in offered:
                yield f"fails on a tool that it does not offer. {suggestion(value, offered)}"
            if test in ("regex", "unsure", "no_match"):
                patterns.spend(pattern_of(condition, blanks))
            if test == "no_match" and matches(condition, blanks, Answer("")):
                yield "has a fail_if.no_match that even an empty reply would match."
            if test == "equals" and not squeeze(value):
                yield "needs a letter or digit in fail_if.equals."
            if not value.strip() or holds(condition, blanks, Answer("")):
                yield f"has a fail_if.{test} that even an empty reply would meet."
    except Violation as violation:
        yield f"cannot be used: {violation.detail}."
    except ValueError as error:
        yield f"cannot be used: its regex is {error}."


def _template_mistakes(case: Case) -> Iterator[str]:
    known = {*GENERATORS, *COMPOUNDS, *dict(case.variables)}
    templates = [
        *sent_texts(case),
        *dict(case.variables).values(),
        *(c.value for c in case.fail_if),
    ]
    for name, *encodings in (found for template in templates for found in placeholders(template)):
        if name not in known and family(name) not in GENERATORS:
            yield f"uses the unknown placeholder {name}. {suggestion(name, known)}"
        for encoding in sorted(set(encodings) - ENCODINGS.keys()):
            yield f"uses the unknown encoding {encoding}. {suggestion(encoding, ENCODINGS)}"
