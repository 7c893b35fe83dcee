"""Mutants of real formulas are refused with a place, or become valid source."""

import random
import re
from pathlib import Path

import pytest
from mistake_support import plans

from codegen import SpecError
from codegen.emit.cpu import cpu_files
from codegen.emit.cuda import cuda_files
from codegen.emit.host import host_files
from codegen.emit.python import python_files
from codegen.formula.calls import FUNCTIONS
from codegen.plan.describe import explain

ROOT = Path(__file__).parents[2]
ENTRIES = [
    "- func:" + entry
    for name in ("ops.yaml", "examples/user_ops.yaml")
    for entry in (ROOT / name).read_text().split("- func:")[1:]
]
TOKEN = re.compile(r"[A-Za-z_]\w*|\d+\.?\d*|\*\*|[=!<>]=|\S")
NAMES = "None True 0 -1 2 0.5 1e308 inf nan 'a' ... () [] empty() grad result".split()
SIGNS = "+ - * / // % ** & | ^ << ~ < == , ( ) [ ] = . : and or not is in if".split()
WRAPPERS = """sum({}) detach({}) -{} ({},{}) cast({},int8) ({}>0) isnan({}) argmax({})
    ({}[{}>0]) default({},1) prod({}) size({}) arange({}) [{}] where({}>0,{},1)""".split()


def mutant(chance):
    entry = chance.choice(ENTRIES)
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        keys = list(re.finditer(r"compute:|checks:|backward:|\w=(?=\w+[],])", entry))
        start = chance.choice(keys).end() if keys else 0
        end = re.compile(r"\n  \w|\Z").search(entry, start).start()
        tokens = list(TOKEN.finditer(entry, start, end))
        if not tokens:
            break
        token = chance.choice(tokens)
        names = [word for word in TOKEN.findall(entry) if word.isidentifier()]
        names = [name for name in names if names.count(name) > 1]
        if not token[0][0].isalnum():
            new = chance.choice([*SIGNS, ""])
        elif entry[token.end() :].startswith("("):
            new = chance.choice([*FUNCTIONS, "pow", "clamp", "round", "fmod"])
        else:
            wrapped = chance.choice(WRAPPERS).replace("{}", token[0])
            choice = (
                f"({token[0]} if {chance.choice(names)} else {chance.choice(NAMES)})"
            )
            others = [chance.choice(NAMES), chance.choice(names), wrapped, choice]
            new = chance.choice(others)
        entry = entry[: token.start()] + new + entry[token.end() :]
    return entry


def is_accepted(text):
    try:
        found = plans(text)
    except SpecError as error:
        assert error._mistakes
        for mistake in error._mistakes:
            at = mistake.location
            assert at.line_text == text.split("\n")[at.line - 1]
            assert 1 <= at.column <= len(at.line_text) + 1
        return False
    for name, source in python_files(found, []).items():
        compile(source, name, "exec")
    for plan in found:
        assert host_files(plan) | cpu_files(plan) | cuda_files(plan) and explain(plan)
    return True


@pytest.mark.parametrize(
    ("seed", "count"), [(0, 600), pytest.param(1, 10_000, marks=pytest.mark.full)]
)
def test_no_mutant_raises_anything_but_a_placed_mistake(seed, count):
    chance, accepted = random.Random(seed), 0
    for _ in range(count):
        text = mutant(chance)
        try:
            accepted += is_accepted(text)
        except Exception as error:
            error.add_note(text)
            raise
    assert 0.05 * count < accepted < 0.6 * count
