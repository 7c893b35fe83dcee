"""Lists a graph, an operation a line."""

from __future__ import annotations

from collections.abc import Mapping

from codegen.ir.graph import Node, walk
from codegen.ir.nodes import Apply, Const, Scalar, Tensor


def listing(roots: Mapping[str, Node], names: Mapping[Node, str]) -> list[str]:
    """Ends with a line `label <- value` for each root."""
    lines: list[str] = []
    texts: dict[Node, str] = {}
    for node in walk(roots.values()):
        text = _spell(node, [texts[arg] for arg in node.args])
        if node.args:
            texts[node] = f"{names.get(node, '')}%{len(lines)}"
            lines.append(
                f"{texts[node]}: {node.kind}[{', '.join(sorted(node.axes))}] = {text}"
            )
        else:
            texts[node] = text
    return lines + [f"{label} <- {texts[root]}" for label, root in roots.items()]


def _spell(node: Node, args: list[str]) -> str:
    match node:
        case Const():
            return repr(node.value)
        case Scalar() | Tensor():
            return node.name
        case Apply():
            return f"{node.key}({', '.join(args)})"
    fields = (f"{name}={value!r}" for name, value in node.attributes.items())
    return f"{type(node).__name__}({', '.join([*args, *fields])})"
