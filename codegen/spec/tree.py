"""From the text of a file to one YAML node an entry."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator
from itertools import pairwise

import yaml

from codegen import limits
from codegen.errors import Text, suggestion
from codegen.spec.nodes import Invalid, List, Map, Node, Scalar, is_null
from codegen.spec.offsets import scalar_offsets
from codegen.spec.source import FORBIDDEN, Refusal, Source, describe_character, quote
from codegen.spec.yaml_advice import explain_yaml_error

_COMMENT = re.compile(r" +(#.*)")
_INDENTATION = re.compile(r"[ \t]*(?=[^ \t#])")
_HARMLESS_TAGS = (None, "tag:yaml.org,2002:str")
_BATCH_ENTRIES = 1000


def read_tree(source: Source) -> Iterator[Node]:
    """The entries of the file, parsed a batch at a time.

    Raises `Refusal` only for a file past a limit.
    """
    text = "\n".join(map(_without_separating_tabs, source.lines))
    starts = [0]
    if first_dash := re.search(r"^ *-(?=\s)", text, re.MULTILINE):
        dashes = re.finditer(rf"^{first_dash[0]}(?=\s)", text, re.MULTILINE)
        starts += [dash.start() for dash in dashes][1:]
    cuts, builder = [*starts, len(text)], _Builder(source, text)
    for first in range(0, len(starts), _BATCH_ENTRIES):
        own, before = cuts[first : first + _BATCH_ENTRIES + 1], builder.fork()
        whole = builder.entries(own[0], own[-1])
        if isinstance(whole, list):
            yield from whole
            continue
        # YAML stops at its first error. Entry by entry, the others come to light too.
        builder = before
        parts = [builder.entries(start, end) for start, end in pairwise(own)]
        if not any(isinstance(part, Invalid) for part in parts):
            parts = [whole]
        for part in parts:
            yield from part if isinstance(part, list) else [part]


def _without_separating_tabs(line: str) -> str:
    """YAML allows tabs anywhere but in indentation; PyYAML allows them nearly nowhere."""
    indentation = _INDENTATION.match(line)
    kept = indentation.end() if indentation else 0
    return line[:kept] + line[kept:].replace("\t", " ")


class _Builder:
    def __init__(self, source: Source, text: str) -> None:
        self._source = source
        self._text = text
        self._base = 0
        self._events: Iterator[yaml.Event] = iter(())
        # Each anchor's node, and how many values and characters it expands to.
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = 0
        self._characters = 0

    def fork(self) -> _Builder:
        other = copy.copy(self)
        other._anchors = dict(self._anchors)
        return other

    def entries(self, start: int, end: int) -> list[Node] | Invalid:
        if found := FORBIDDEN.search(self._text, start, end):
            return Invalid(
                self._source.span(*found.span()),
                f"{describe_character(found[0])} is a control character, "
                "which an ops file cannot hold; delete it",
            )
        self._base = start
        loader = yaml.SafeLoader(self._text[start:end])
        self._events = iter(loader.get_event, None)
        entries: list[Node] = []
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    entries += _document_entries(self._node(event, 0))
        except yaml.MarkedYAMLError as error:
            return explain_yaml_error(self._source, start, error)
        except (ValueError, OverflowError):
            # PyYAML does not check the range of `\U` escapes and `%YAML` versions.
            at = start + loader.index
            return Invalid(self._source.span(at, at + 1), "this number is too large")
        return entries

    def _bounds(self, event: yaml.Event) -> tuple[int, int]:
        assert event.start_mark and event.end_mark
        return self._base + event.start_mark.index, self._base + event.end_mark.index

    def _node(self, event: yaml.Event, depth: int) -> Node:
        start, end = self._bounds(event)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), self._source.span(start, end))
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        values, characters = self._values, self._characters
        at = self._source.span(start, start + 1)
        self._count(1, end - start, at)
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, start, end)
        else:
            node = self._collection(event, at, depth)
        if event.tag not in _HARMLESS_TAGS:
            node = Invalid(
                at,
                "YAML reads a value that starts with `!` as a tag, and ops files have "
                "none; a formula negates with `not` or `~`, and text needs quotes",
            )
        if event.anchor:
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = (node, *size)
        return node

    def _count(self, values: int, characters: int, at: Text) -> None:
        self._values += values
        self._characters += characters
        for count, limit, unit in (
            (self._values, limits.EXPANDED_VALUES, "values"),
            (self._characters, limits.EXPANDED_CHARACTERS, "characters"),
        ):
            if count > limit:
                message = f"with its aliases written out, the file passes the limit of {limit:,} {unit}"
                raise Refusal(at, message)

    def _alias(self, anchor: str, at: Text) -> Node:
        if anchor not in self._anchors:
            recent = [name for name, _ in zip(reversed(self._anchors), range(50))]
            return Invalid(
                at,
                "YAML reads a value that starts with `*` as an alias, and no anchor "
                f"{quote('&' + anchor)} is complete before it"
                + (suggestion(anchor, recent) or "; if it is text, put it in quotes"),
            )
        node, values, characters = self._anchors[anchor]
        self._count(values, characters, at)
        return node

    def _scalar(self, event: yaml.ScalarEvent, start: int, end: int) -> Node:
        source, value = self._source, event.value
        offsets = scalar_offsets(self._text, start, end, event.style, value)
        if source.text.find("\t", start, end) >= 0:
            value = "".join(
                "\t" if character == " " and source.text[at] == "\t" else character
                for character, at in zip(value, offsets, strict=False)
            )
        text = source.placed(value, offsets)
        if found := FORBIDDEN.search(value):
            return Invalid(
                text.slice(*found.span()),
                "inside double quotes YAML reads this backslash as the character "
                f"{describe_character(found[0])}; use single quotes, or write `\\\\`",
            )
        comment = None if event.style else _COMMENT.match(self._text, end)
        return Scalar(
            text, event.style or "", source.span(*comment.span(1)) if comment else None
        )

    def _collection(
        self, event: yaml.CollectionStartEvent, at: Text, depth: int
    ) -> Node:
        if depth >= limits.YAML_NESTING:
            raise Refusal(
                at,
                f"lists and mappings nest past the limit of {limits.YAML_NESTING} levels",
            )
        children = []
        for child in self._events:
            if isinstance(child, yaml.CollectionEndEvent):
                break
            children.append(self._node(child, depth + 1))
        if event.flow_style and (split := _split_call(children)):
            return split
        if isinstance(event, yaml.SequenceStartEvent):
            return List(at, tuple(children))
        return _merged(at, list(zip(children[::2], children[1::2], strict=True)))


def _split_call(children: list[Node]) -> Invalid | None:
    for child in children:
        if isinstance(child, Scalar) and not child.style:
            if child.text.value.count("(") > child.text.value.count(")"):
                return Invalid(
                    child.text,
                    "inside `[...]` or `{...}` YAML ends a value at every comma, even "
                    "between parentheses; put the value in quotes, or write one item a line",
                )
    return None


def _merged(at: Text, pairs: list[tuple[Node, Node]]) -> Node:
    """Resolves `<<`: the mapping's own keys win, then the earlier of those merged."""
    own = []
    merged: list[Node] = []
    for key, value in pairs:
        if isinstance(key, Scalar) and not key.style and key.text.value == "<<":
            merged += value.items if isinstance(value, List) else [value]
        else:
            own.append((key, value))
    for other in merged:
        if isinstance(other, Invalid):
            return other
        if not isinstance(other, Map):
            return Invalid(other.text, "`<<` merges mappings only, as in `<<: *anchor`")
    taken = {key.text.value for key, _ in own}
    for other in merged:
        assert isinstance(other, Map)
        own += [pair for pair in other.pairs if pair[0].text.value not in taken]
        taken.update(key.text.value for key, _ in other.pairs)
    return Map(at, tuple(own))


def _document_entries(root: Node) -> tuple[Node, ...]:
    if isinstance(root, List):
        return root.items
    if isinstance(root, Invalid):
        return (root,)
    if is_null(root):
        return ()
    message = (
        "an ops file is a list: start each op with `- func:`, dash and space included"
    )
    return (Invalid(root.text, message),)
