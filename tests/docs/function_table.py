"""The table of functions in docs/functions.md. Run this file to write it anew."""

import re
from pathlib import Path

from codegen.ir.primitives import MATH_ROWS

PAGE = Path(__file__).parents[2] / "docs" / "functions.md"


def table():
    by_name = {}
    for row in MATH_ROWS.values():
        if not row.name.startswith("_"):
            by_name.setdefault(row.name, []).append(row)
    lines = ["| Function | Also called | Types |", "|---|---|---|"]
    for name in sorted(by_name):
        first, *others = rows = by_name[name]
        aliases = ", ".join(f"`{alias}`" for alias in first.aliases)
        notes = [first.typing.value]
        for parameter in first.fixed:
            choices = [row.fixed.get(parameter) for row in others]
            if words := [f"`{word!r}`" for word in choices if isinstance(word, str)]:
                notes.append(f"`{parameter}` may be {' or '.join(words)}")
        call = max((row.call for row in rows), key=len)
        lines.append(f"| `{call}` | {aliases} | {'; '.join(notes)} |")
    return "\n".join(lines)


def updated_page():
    between = r"(?s)(<!-- functions: [^\n]*\n).*?(<!-- end -->)"
    text, count = re.subn(between, rf"\1\n{table()}\n\n\2", PAGE.read_text())
    assert count == 1
    return text


if __name__ == "__main__":
    PAGE.write_text(updated_page())
