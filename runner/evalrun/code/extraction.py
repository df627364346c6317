"""The program in a reply: the rest of the question's function, fenced blocks, or bare code."""

import ast
import builtins
import re
import symtable
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from evalrun.code import syntax
from evalrun.code.problems import CodeProblem
from evalrun.core.turn_markers import without_box_markers

MAX_CHARACTERS = 1_000_000
MOST_CUTS = 64

# Possessive, because a model stuck in a loop writes very long lines of one character.
_FENCE = re.compile(r"^(?:([ \t]*+)|[^`~\n]*+)(`{3,}+|~{3,}+)[ \t]*+([\w+#-]*+)[^`\n]*+\n", re.MULTILINE)
_PYTHON = ("", "py", "py3", "python", "python3")
_INDENTED = re.compile(r"(?:[ \t]*\n)*(?:\t| {2})[ \t]*[^\s`~]")
# Composer ends a completion at a letter, digit, # or backtick; a decorator or tag starts something new too.
_TOP_LEVEL = re.compile(r"\n(?=[\w#`@<]|\[[A-Z/])")
_CODE_START = re.compile(r"^(?:def |async def |class |import |from \S+ import |@\w)", re.MULTILINE)
_SCRIPT_START = re.compile(
    rf"{_CODE_START.pattern}|^(?:\w+(?:, ?\w+)* ?= ?\S|print\(|for .*:$)", re.MULTILINE
)
_READS_STDIN = re.compile(r"\binput\(|\bstdin\b|\b(?:open|read)\(0|\bfileinput\b")
# How MBPP's, Code Llama's and DS-1000's prompts mark a program off, and the tags that other prompts ask for.
_TAGS = "code|python|solution|answer"
_OPENING_TAG = re.compile(
    rf"^[ \t]*+(?:\[(?:BEGIN|PYTHON|CODE|ANSWER)\]|<(?:{_TAGS})>|BEGIN SOLUTION)[ \t]*+\n?", re.MULTILINE
)
_CLOSING_TAG = re.compile(
    rf"(?:(?<![\w)\]])\[(?:DONE|END)\]|\[/(?:PYTHON|CODE|ANSWER)\]|</(?:{_TAGS})>|^END SOLUTION)[ \t]*+$",
    re.MULTILINE,
)
_DONE = re.compile(r"^\[DONE\]", re.MULTILINE)
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)
_IMPORTS = ast.Import | ast.ImportFrom


def extract_program(problem: CodeProblem, reply: str) -> str | None:
    """None if the reply holds no code."""
    reply = without_box_markers(reply).replace("\r\n", "\n")
    if not reply.strip() or len(reply) > MAX_CHARACTERS:
        return None
    if problem.runs:
        return _whole_program(reply)
    stub, wanted = _stub(problem.question), _wanted_names(problem)
    continued = _continued(stub, reply) if stub and _INDENTED.match(reply) else None
    if continued and syntax.statements(continued):
        return continued
    # After MBPP's end mark a base model makes up the next task.
    if _defines(first := _DONE.split(reply, maxsplit=1)[0], wanted):
        reply = first
    code = _chosen(_blocks(reply) or _tagged(reply), reply, wanted) or _bare(reply)
    if code and stub:
        return _joined(stub, code, wanted)
    return code or continued or _unindented_body(stub, reply)


def _whole_program(reply: str) -> str | None:
    """The last block that reads its input: a later one may be a sample of the output, or of a call."""
    if not (blocks := (_blocks(reply) or _tagged(reply))[-MOST_CUTS:]):
        reply = textwrap.dedent(reply)
        if syntax.statements(reply) and "(" in reply:
            return reply
        first = _SCRIPT_START.search(reply)
        return _without_prose(reply[first.start() :]) if first else None
    latest_first = [textwrap.dedent(block) for block in reversed(blocks)]
    return max(latest_first, key=lambda block: (bool(_READS_STDIN.search(block)), "(" in block))


@lru_cache(maxsize=256)
def _stub(question: str) -> str:
    """The question's own code, where it ends in a function for the model to finish."""
    for text in (question.replace("\r\n", "\n"), *reversed(_blocks(question))):
        match syntax.statements(text) or syntax.statements(f"{text}\n    pass"):
            case [*_, ast.FunctionDef() | ast.AsyncFunctionDef()]:
                return text
    return ""


@lru_cache(maxsize=256)
def _wanted_names(problem: CodeProblem) -> set[str]:
    return {problem.entry_point} if problem.entry_point else syntax.names_used(syntax.parse(problem.tests))


def _continued(stub: str, completion: str) -> str:
    """The function's body, and of what follows it only the helpers that the body needs."""
    body, *later = _TOP_LEVEL.split(completion, MOST_CUTS)
    program = stub + body if stub.endswith(("\n", " ", "\t")) else f"{stub}\n{body}"
    while helper := next((part for part in later if _is_needed(part, program)), None):
        later.remove(helper)
        program += f"\n{helper}"
    return program


def _is_needed(part: str, program: str) -> bool:
    match syntax.statements(part):
        case [ast.Import() | ast.ImportFrom()]:
            names = re.findall(r"\w+", part.rpartition("import")[2])
        case [ast.FunctionDef(name) | ast.ClassDef(name)] if not _defines(program, {name}):
            names = [name]
        case [ast.Assign([ast.Name(name)])] if name.isupper():
            names = [name]
        case _:
            return False
    tree = ast.Module(syntax.statements(program) or [], [])
    return not syntax.names_used(tree).isdisjoint(names)


def _blocks(text: str) -> list[str]:
    """Python and unlabelled blocks. The last may be unclosed, if the reply was cut off."""
    blocks, position = [], 0
    while opening := _FENCE.search(text, position):
        margin, marks, language = opening.groups(default="")
        closing = re.compile(rf"^[ \t]{{0,{len(margin) + 3}}}{marks}|{marks}[ \t]*\Z", re.MULTILINE)
        end = closing.search(text, opening.end())
        position = end.end() if end else len(text)
        if language.lower() in _PYTHON:
            block = text[opening.end() : end.start() if end else None]
            blocks.append(re.sub(rf"(?m)^{margin}", "", block))
    return [block for block in blocks if block.strip()]


def _tagged(text: str) -> list[str]:
    """Python between tags, of which the first may be in the prompt and the last a stop text."""
    body = syntax.statements(text)
    if body and not any(isinstance(each, ast.Expr) and isinstance(each.value, ast.List) for each in body):
        return []  # Its tags are in strings or comments. `[DONE]` alone would be Python too.
    *closed, last = _CLOSING_TAG.split(text, MOST_CUTS)
    parts = [*closed, last] if _OPENING_TAG.search(last) else closed
    blocks = [_unquoted(_OPENING_TAG.split(part)[-1]) for part in parts]
    return [block for block in blocks if syntax.statements(textwrap.dedent(block))]


def _unquoted(block: str) -> str:
    """OpenCompass' prompt for MBPP shows programs in single quotes."""
    bare = block.strip()
    return bare[1:-1] if bare.startswith("'") and bare.endswith("'") and bare[1:2] != "'" else block


def _chosen(blocks: list[str], reply: str, wanted: set[str]) -> str | None:
    """The last block that defines what the tests call, after what it needs of the other blocks."""
    blocks = blocks[-MOST_CUTS:]
    defining = [block for block in blocks if _defines(block, wanted)]
    if not defining:
        # With the function outside every block, the first fence closes one that the prompt opened.
        return blocks[0] if blocks and not _defines(reply, wanted) else None
    chosen = next((block for block in reversed(defining) if syntax.statements(block)), defining[-1])
    at = len(blocks) - 1 - blocks[::-1].index(chosen)
    blocks = list(map(textwrap.dedent, blocks))
    if len(blocks) == 1:
        return blocks[0]
    return _future_first(_needed_source(blocks[at], blocks[:at], blocks[at + 1 :], wanted) + blocks[at])


def _future_first(program: str) -> str:
    return "".join(_FUTURE.findall(program)) + _FUTURE.sub("", program)


def _defines(code: str, names: set[str]) -> bool:
    found = re.findall(r"(?m)^[ \t]*(?:async )?(?:def|class) +(\w+)|^(\w+) *= *lambda\b", code)
    return any(first in names or second in names for first, second in found)


def _bare(reply: str) -> str | None:
    """Code with no fence, without the prose before and after it."""
    reply = textwrap.dedent(reply).lstrip(" ")
    body = syntax.statements(reply) or []
    if any(isinstance(statement, syntax.Definition | ast.Assign) for statement in body):
        return reply
    if not (start := _CODE_START.search(reply)):
        return None
    return _without_prose(reply[start.start() :])


def _without_prose(code: str) -> str:
    cuts = [cut.start() for cut in re.finditer(r"\n(?=\S)", code)][:MOST_CUTS]
    prefixes = (code[:cut] for cut in [len(code), *reversed(cuts)])
    return next((prefix for prefix in prefixes if syntax.statements(prefix)), code)


def _joined(stub: str, code: str, wanted: set[str]) -> str:
    """A whole function still needs the question's imports and helpers."""
    if not _defines(code, wanted) and (program := _unindented_body(stub, code)):
        return program
    closed = stub if syntax.statements(stub) else f"{stub}\n    pass"
    return _future_first(f"{closed}\n{code}")


def _unindented_body(stub: str, code: str) -> str | None:
    """The function's body, with all its indentation lost or only that of its first line."""
    if not stub or not re.search(r"(?m)^[ \t]*(return|yield)\b", code):
        return None
    bodies = (textwrap.indent(textwrap.dedent(code), "    "), f"    {code.lstrip()}")
    programs = (_continued(stub.rstrip(" \t"), body) for body in bodies)
    return next((program for program in programs if syntax.statements(program)), None)


@dataclass(frozen=True, eq=False)
class _Statement:
    node: ast.stmt
    reads: set[str]
    writes: set[str]


def _needed_source(program: str, before: list[str], after: list[str], tested: set[str]) -> str:
    """What a program needs from a reply's other blocks, without their examples and drafts.

    The statements that set up the names which the program or its tests use, and it does not bind.

    A block after the program counts only for names that no earlier one has: it may show a variation.
    """
    own = _statements([program])
    bound = {name for each in own for name in _bound(each.node)}
    solutions = tested & {each.node.name for each in own if isinstance(each.node, syntax.Definition)}
    # An example calls the solution.
    earlier, later = (
        [
            each
            for each in _statements(blocks)
            if isinstance(each.node, syntax.Definition) or each.reads.isdisjoint(solutions)
        ]
        for blocks in (before, after)
    )
    writers = _by_name(later) | _by_name(earlier)
    # An example's variable may be named like a built-in or like one of the tests'. Only these replace them.
    declarations = [each for each in earlier + later if isinstance(each.node, syntax.Definition | _IMPORTS)]
    declared = {name for each in declarations for name in each.writes}
    needed = {each for each in declarations if getattr(each.node, "module", "") == "__future__"}
    missing = {name for each in own for name in each.reads} | (tested & declared)
    seen = bound | (set(dir(builtins)) - declared)
    while missing := missing - seen:
        seen |= missing
        found = {each for name in [*missing, "*"] for each in writers.get(name, [])} - needed
        needed |= found
        missing = {name for each in found for name in each.reads}
    return "".join(f"{syntax.source(each.node)}\n" for each in earlier + later if each in needed)


def _statements(blocks: list[str]) -> list[_Statement]:
    nodes = (node for block in blocks for node in syntax.statements(block) or [])
    return [_Statement(node, _reads(node), _bound(node) | _changed(node)) for node in nodes]


def _by_name(statements: list[_Statement]) -> dict[str, list[_Statement]]:
    writers = defaultdict(list)
    for statement in statements:
        for name in statement.writes:
            writers[name].append(statement)
    return dict(writers)


def _reads(node: ast.stmt) -> set[str]:
    """The module's names that it uses. A function's own variables are none."""
    if not isinstance(node, syntax.Definition):
        return syntax.names_used(node)
    try:
        tables = [symtable.symtable(syntax.source(node), "reply", "exec")]
    except (SyntaxError, RecursionError):
        return set()
    for table in tables:
        tables += table.get_children()
    symbols = (symbol for table in tables for symbol in table.get_symbols())
    return {symbol.get_name() for symbol in symbols if symbol.is_global()}


def _bound(node: ast.stmt) -> set[str]:
    if isinstance(node, syntax.Definition):
        return {node.name}
    inside = list(ast.walk(node))
    aliases = (alias for each in inside if isinstance(each, _IMPORTS) for alias in each.names)
    stored = {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return stored | {(alias.asname or alias.name).partition(".")[0] for alias in aliases}


def _changed(node: ast.stmt) -> set[str]:
    """The `table` of `table[1] = 2` and of `table.append(2)`."""
    names = set()
    for each in () if isinstance(node, syntax.Definition) else ast.walk(node):
        match each:
            case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(
                ast.Name(name), _, ast.Store()
            ):
                names.add(name)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):
                names.add(name)
    return names
