"""Users' names and text, made safe for Python."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from codegen.formula.op import Op
from codegen.spec.model import Argument, TorchName

# What generated code may call, by name: the module it is from, and its name there.
_IMPORTS: dict[str, tuple[str, str]] = {
    "math": ("", "math"),
    "torch": ("", "torch"),
    "F": ("torch.nn", "functional"),
    "Tensor": ("torch", "Tensor"),
    "Any": ("typing", "Any"),
    "Callable": ("collections.abc", "Callable"),
    "Sequence": ("collections.abc", "Sequence"),
    "Call": ("runtime.ops.call", "Call"),
    "Frame": ("runtime.ops.frame", "Frame"),
    "GradientFrame": ("runtime.ops.gradient_frame", "GradientFrame"),
    **{
        name: ("runtime.ops", name)
        for name in "formats formulas front reductions scalars scans sizes".split()
    },
    **{
        name: ("builtins", name)
        for name in ("bool", "dict", "float", "int", "list", "str", "tuple")
    },
}
_ANNOTATIONS = {"SymInt": "int", "Scalar": "float"}
_OF_TORCH = {
    "ScalarType": "dtype",
    "Generator": "Generator",
    "Device": "device",
    "Layout": "layout",
    "MemoryFormat": "memory_format",
}


class Imports:
    """The names that one generated module uses. A user's name keeps its place."""

    def __init__(self, users: Iterable[str] = ()) -> None:
        self._users = set(users)
        self._used: set[str] = set()

    def __getitem__(self, name: str) -> str:
        self._used.add(name)
        return self.spelling(name)

    def spelling(self, name: str) -> str:
        return self.spelling(f"_{name}") if name in self._users else name

    def qualify(self, template: str) -> str:
        """`template`, which holds no user's text, with this module's spellings."""
        names = r"(?<![\w.{])((?:torch|F|formats)(?=\.)|float(?=\()|int(?=\())"
        return re.sub(names, lambda found: self[found[1]], template)

    def statements(self, *more: tuple[str, str, str]) -> str:
        """In isort's order. Each of `more` is a module, a name in it, and an alias."""
        wanted = [(*_IMPORTS[name], self.spelling(name)) for name in self._used]
        plain: dict[str, list[str]] = {}
        lines = []
        for module, name, alias in [*wanted, *more]:
            if not module:
                suffix = f" as {alias}" if alias != name else ""
                lines.append((name, 0, "", f"import {name}{suffix}"))
            elif alias != name:
                text = f"from {module} import {name} as {alias}"
                lines.append((module, 1, name, text))
            elif module != "builtins":
                plain.setdefault(module, []).append(name)
        for module, names in plain.items():
            names.sort(key=lambda n: (not n.isupper(), n.islower(), n.lower()))
            text = f"from {module} import {', '.join(names)}"
            lines.append((module, 1, names[0], text))
        sections: dict[int, list[str]] = {}
        for module, _, _, text in sorted(lines, key=lambda line: (line[1], *line)):
            top = module.partition(".")[0]
            section = {"torch": 1, "runtime": 2, "": 3}.get(top, 0)
            sections.setdefault(section, []).append(text)
        return "\n\n".join("\n".join(sections[key]) for key in sorted(sections))


def users_names(ops: Iterable[Op]) -> set[str]:
    return {name for op in ops for name in (op.name, *op.arguments)}


class Variables:
    """Hands out distinct local names, as near as can be to those wished for."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*taken, *_IMPORTS, *keyword.kwlist, "l", "I", "O"}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The names handed out inside are free again afterwards."""
        before = set(self._taken)
        yield
        self._taken = before

    def new(self, wish: str) -> str:
        first = word = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_") or "value"
        number = 1
        while word in self._taken or word[0].isdigit():
            word = f"{first}_{number + 1}"
            word = f"n{word}" if word[0].isdigit() else word
            number += 1
        self._taken.add(word)
        return word


def literal(value: object, imports: Imports) -> str:
    if isinstance(value, TorchName):
        return f"{imports['torch']}.{value}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{'-' * (value < 0)}{imports['math']}.{abs(value)}"
    return ascii(value)


def tuple_of(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def docstring(text: str) -> str:
    plain = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    parts = ("\\\\" if part == "\\" else part for part in plain)
    body = re.sub(r'"(?="|$)', r'\\"', "".join(parts).strip())
    return f'"""{body}\n"""' if "\n" in body else f'"""{body}"""'


def annotation(argument: Argument, imports: Imports) -> str:
    if argument.type.endswith("[]") or argument.listed:
        text = f"{imports['Sequence']}[{imports[argument.type.removesuffix('[]')]}]"
        text += (
            f" | {imports['int']}"
            if argument.type == "int[]" and argument.list_size
            else ""
        )
    elif argument.type in _OF_TORCH:
        text = f"{imports['torch']}.{_OF_TORCH[argument.type]}"
    else:
        text = imports[_ANNOTATIONS.get(argument.type, argument.type)]
    return f"{text} | None" if argument.optional else text


def parameters(op: Op, imports: Imports, more: Sequence[str] = ()) -> str:
    """The op's own signature, then the keyword-only parameters `more`."""
    positional: list[str] = []
    keywords: list[str] = []
    for name, argument in op.public_arguments.items():
        text = f"{name}: {annotation(argument, imports)}"
        if argument.has_default:
            text += f" = {literal(argument.default, imports)}"
        (keywords if argument.keyword_only else positional).append(text)
    keywords += more
    return ", ".join([*positional, *(["*", *keywords] if keywords else [])])


def returned(op: Op, imports: Imports, public: bool = True) -> str:
    tensors = [imports["Tensor"] for _ in op.result_names]
    if public and op.public.signature.has_lists:
        tensors = [f"{imports['list']}[{each}]" for each in tensors]
    if len(tensors) > 1:
        return f"{imports['tuple']}[{', '.join(tensors)}]"
    return tensors[0] if tensors else "None"
