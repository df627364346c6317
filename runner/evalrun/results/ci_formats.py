"""A summary for a CI system: JUnit XML, and Markdown for a pull request."""

import re
from collections.abc import Iterable
from xml.etree import ElementTree

from evalrun.results import formatting, tables
from evalrun_api.summary import Summary


def junit(summary: Summary) -> str:
    """A gate is a test: it fails if it blocks, and is skipped if it neither passes nor blocks."""
    suite = ElementTree.Element("testsuite", name=summary.provenance.run)

    def case(kind: str, name: str, text: str) -> ElementTree.Element:
        made = ElementTree.SubElement(suite, "testcase", classname=kind, name=formatting.inert(name))
        ElementTree.SubElement(made, "system-out").text = formatting.inert(text)
        return made

    for label, metric, value, interval, rows in _scores(summary):
        case("scores", f"{label} {metric}", f"{value} ({interval}) on {rows} rows")
    for number, gate in enumerate(summary.gates, 1):
        made = case("gates", f"{number}. {formatting.subject(gate)}", gate.message)
        if gate.verdict != "passed":
            outcome = ElementTree.Element("failure" if gate.blocking else "skipped")
            outcome.set("message", formatting.inert(f"{gate.verdict}: {gate.message}"))
            made.insert(0, outcome)
    if warnings := formatting.warnings(summary):
        ElementTree.SubElement(suite, "system-err").text = formatting.inert("\n".join(warnings))
    for count, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(count, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def markdown(summary: Summary) -> str:
    origin = summary.provenance
    parts = [f"### {_literal(origin.run)}" + (f": {_literal(origin.model.name)}" if origin.model else "")]
    rows = ((_literal(label), _literal(metric), *figures) for label, metric, *figures in _scores(summary))
    parts.append(_table("| Evaluator | Metric | Score | 95% interval | Rows |\n|---|---|--:|--:|--:|", rows))
    if summary.gates:
        gates = (
            (
                _literal(formatting.subject(g)),
                f"**{g.verdict}, blocking**" if g.blocking else g.verdict,
                _literal(g.message),
            )
            for g in summary.gates
        )
        parts.append(_table("| Gate | Verdict | Why |\n|---|---|---|", gates))
    for label, result in summary.evaluators.items():
        if found := formatting.doubts(result):
            parts.append(f"{_literal(label)}: of {result.rows} rows, {found}.")
    parts += [f"**Warning:** {_literal(text)}" for text in formatting.warnings(summary)]
    return "\n\n".join(parts) + "\n"


def _scores(summary: Summary) -> Iterable[tuple[str, ...]]:
    for row in tables.score_rows(summary):
        metric = f"elo of {row['model']}" if row["metric"] == "elo" else row["metric"]
        figures = (
            formatting.number(row["value"]),
            formatting.interval(row["low"], row["high"]),
            str(row["valid"]),
        )
        yield row["evaluator"], metric, *figures


def _table(head: str, rows: Iterable[Iterable[str]]) -> str:
    return "\n".join([head, *(f"| {' | '.join(row)} |" for row in rows)])


def _literal(text: str) -> str:
    """A code span, in which nothing becomes a link, a mention or markup."""
    text = " ".join(formatting.inert(text).split()).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
