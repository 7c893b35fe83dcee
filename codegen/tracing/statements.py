"""Cuts a formula into lines, and names its locals."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from codegen.tracing.nodes import Node
from codegen.tracing.subject import legal_name

_LINE = 76
_NOUNS = {
    **dict.fromkeys(
        "eq ne lt le gt ge bitwise_and bitwise_or bitwise_not".split(), "mask"
    ),
    **dict.fromkeys(("add", "sum"), "total"),
    **dict.fromkeys(("gather", "narrow"), "part"),
    **dict.fromkeys(("cat", "stack"), "joined"),
    "sub": "difference",
    "mul": "product",
    "div": "ratio",
    "pow": "power",
    "where": "chosen",
    "amax": "largest",
    "amin": "smallest",
    "detach": "frozen",
}
_SYNTAX = ("[]", "()", "=", "mask")


def formula_lines(
    every: Iterable[Node],
    results: Sequence[Node],
    writes: Mapping[str, Node],
    taken: set[str],
) -> tuple[list[str], list[str]]:
    """The statements, and the text of each result. `every` has nodes after their arguments."""
    order, uses = _used(list(every), [*results, *writes.values()])
    items: dict[Node, dict[int, Node]] = {}
    for node in (node for node in order if node.op == "item" and node.args):
        items.setdefault(node.args[0], {})[int(node.args[1].op)] = node
    bound = _bound(order, uses, results, writes)
    names = _names(order, bound, [*results, *writes.values()], writes, taken)
    lines = []
    for node in order:
        if node in items:
            own = items[node]
            count = int(next(iter(own.values())).args[2].op)
            targets = (names[own[p]] if p in own else "_" for p in range(count))
            lines.append(f"{', '.join(targets)} = {node.spelled(names)}")
        elif node in names and node.op != "item":
            lines.append(f"{names[node]} = {node.spelled(names)}")

    def text(node: Node) -> str:
        return names.get(node) or node.spelled(names)

    lines += [f"{name}[...] = {text(node)}" for name, node in writes.items()]
    return lines, [text(result) for result in results]


def _used(every: list[Node], roots: Sequence[Node]) -> tuple[list[Node], Counter[Node]]:
    uses = Counter(roots)
    for node in reversed(every):
        if node in uses:
            uses.update(node.args)
    return [node for node in every if node in uses], uses


def _bound(
    order: Sequence[Node],
    uses: Counter[Node],
    results: Sequence[Node],
    writes: Mapping[str, Node],
) -> dict[Node, str]:
    """The nodes that become locals, each with the name that it would like."""
    bound: dict[Node, str] = {}

    def bind(node: Node) -> None:
        if node.op in _SYNTAX and node.args:
            for each in node.args:
                bind(each)
        elif node.op == "item" and node.args and not node.wish:
            source, place = node.args[0].args[0], node.args[1].op
            whole = bound.get(source, "part") if source.args else source.op
            is_order = node.args[0].op in ("sort", "topk")
            bound[node] = (
                ("values", "indices")[int(place)] if is_order else f"{whole}_{place}"
            )
        elif node.args:
            bound[node] = node.wish or _NOUNS.get(node.op, node.op)

    def length(node: Node) -> int:
        return 0 if node in bound else len(node.spelled(bound))

    unpacked = {node.args[0] for node in order if node.op == "item" and node.args}
    for node in (node for node in order if node.args):
        if node.op != "item" and length(node) > _LINE:
            for each in sorted(node.args, key=length, reverse=True):
                if length(node) > _LINE and length(each) > _LINE // 4:
                    bind(each)
        if node in unpacked or node.op in _SYNTAX:
            continue
        is_last = node in results and uses[node] == 1
        is_repeated = uses[node] > 1 and length(node) > _LINE // 5
        if node.op == "item" or is_repeated or (node.wish and not is_last):
            bind(node)
    if sum(map(length, results)) > _LINE:
        for node in (node for node in results if length(node) > _LINE // 5):
            bind(node)
    # After `t[...] =`, the name `t` is the new value.
    written = set[str]()
    for name, node in [*writes.items(), *(("", result) for result in results)]:
        shown = [node] if node in bound or not node.args else node.below(bound)
        if any(not each.args and each.op in written for each in shown):
            bound[node] = node.wish or f"new_{name or 'result'}"
            bind(node)
        written.add(name)
    return {
        node: wish
        for node, wish in bound.items()
        if node.op not in _SYNTAX or not node.args
    }


def _names(
    order: Sequence[Node],
    bound: Mapping[Node, str],
    roots: Sequence[Node],
    written: Collection[str],
    taken: set[str],
) -> dict[Node, str]:
    """A name is used again once no later line reads its old value."""
    places = {node: place for place, node in enumerate(order)}
    last_read: dict[Node, int] = dict.fromkeys(roots, len(order))
    for node in reversed(order):
        is_line = node in bound and node.op != "item"
        is_line = is_line or node.op in ("split", "unbind", "sort", "topk")
        for each in node.args if node.op != "item" else ():
            read = places[node] if is_line else last_read.get(node, 0)
            last_read[each] = max(last_read.get(each, 0), read)
    names: dict[Node, str] = {}
    holders = {
        n.op: n for n in order if n.wish == n.op and not n.args and n.op not in written
    }
    for node in (node for node in order if node in bound):
        wish, old = bound[node], holders.get(bound[node])
        is_rebound = old and node.wish and node.op != "item"
        if old and is_rebound and last_read.get(old, 0) <= places[node]:
            names[node] = names.get(old, old.op)
        else:
            names[node] = legal_name(wish, taken)
        holders[wish] = node
    return names
