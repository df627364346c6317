"""Reading YAML that a user wrote."""

from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from evalrun.core.errors import InvalidInput

MOST_REPEATED = 2**21
"""Characters that aliases may add. Kubernetes stores no object of that size."""


def documents(content: bytes | str, subject: str, reason: str | None = None) -> list[Any]:
    """Empty documents are left out."""
    try:
        # Aliases that name aliases grow without bound once they are copied, so they are measured first.
        size = sum(_size(node, {}) for node in _reader().compose_all(content))
        if size > MOST_REPEATED + 2 * len(content):
            message = f"{subject} grows by over 2 MiB when its aliases (*name) are filled in. Use fewer."
            raise InvalidInput(message, reason)
        return [each for each in _reader().load_all(content) if each is not None]
    except (YAMLError, RecursionError, ValueError) as error:
        # The library's own text quotes the line, which may be part of a Secret.
        mark = getattr(error, "problem_mark", None)
        place = f"{subject} line {mark.line + 1}" if mark else subject
        problem = str(getattr(error, "problem", None) or type(error).__name__).partition(" with value")[0]
        raise InvalidInput(f"{place} is not valid YAML: {problem}.", reason) from error


def _reader() -> YAML:
    return YAML(typ="safe", pure=True)


def _size(node: Node, known: dict[int, int]) -> int:
    if id(node) not in known:
        own = len(node.value) if isinstance(node.value, str) else 0
        known[id(node)] = 1 + own + sum(_size(each, known) for each in _children(node))
    return known[id(node)]


def _children(node: Node) -> Iterator[Node]:
    if isinstance(node, SequenceNode):
        yield from node.value
    elif isinstance(node, MappingNode):
        yield from (each for pair in node.value for each in pair)
