"""Checks an entry's formulas, and follows each path through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from codegen import limits
from codegen.errors import Location, Mistake, SpecError
from codegen.formula import advice, logic, nodes, statements
from codegen.formula.calls import evaluate_call
from codegen.formula.expressions import Evaluator
from codegen.formula.graph import Node, walk
from codegen.formula.kinds import Choice, deciding
from codegen.formula.op import (
    EMPTY_AXIS,
    Decision,
    Op,
    Path,
    Requirement,
    Result,
    Selector,
    Shapes,
    Tie,
    gradient_name,
)
from codegen.formula.patterns import (
    describe_axes,
    named_axes,
    read_selectors,
    read_shapes,
    result_axes,
    with_axes,
)
from codegen.formula.results import declared_results, read_results
from codegen.formula.scope import Scope, unbroadcast
from codegen.formula.sizes import read_ties
from codegen.formula.spelling import unknown_names
from codegen.formula.syntax import FormulaError, Source
from codegen.formula.values import Broken, Maybe, Reported, Undecided, UndecidedKind
from codegen.spec.model import Check, Entry, Star

T = TypeVar("T")


def check_entry(entry: Entry, trusts_checks: bool = True) -> Op:
    """Raises `SpecError` with every mistake that does not follow from another."""
    return _Checker(entry, trusts_checks).op()


def misspellings(entry: Entry) -> list[Mistake]:
    """What can be said of the formulas of an entry whose tensors could not be read."""
    checker = _Checker(entry, trusts_checks=False)
    checker.check_spelling(checker.parsed(), axes=None)
    return checker.mistakes


class _TooManyPaths(FormulaError):
    pass


class _Way(NamedTuple):
    """What is decided on the way to a path."""

    facts: tuple[Node, ...]
    integers: tuple[tuple[Node, bool], ...] = ()
    requirements: tuple[Requirement, ...] = ()

    def given(self, choice: Choice, holds: bool) -> _Way:
        fact = choice.condition if holds else nodes.negate(choice.condition)
        kind = [(choice.condition, holds)] if choice.refusal else []
        return self._replace(
            facts=(*self.facts, fact), integers=(*self.integers, *kind)
        )


class _Mark(NamedTuple):
    """How far the checker had come."""

    errors: Mapping[str, int]
    paths: int
    has_broken_path: bool


class _Checker:
    def __init__(self, entry: Entry, trusts_checks: bool) -> None:
        self.entry, self.trusts_checks = entry, trusts_checks
        self.errors: dict[str, list[FormulaError]] = defaultdict(list)
        self.compute = Source(entry.compute) if entry.compute else None
        self.backward = {name: Source(text) for name, text in entry.backward.items()}
        self.paths: list[Path] = []
        self.leaves = 0
        self.has_broken_path = False
        self.wanted_selectors: dict[Selector, None] = {}
        self.splits_on_shapes = True

    @property
    def mistakes(self) -> list[Mistake]:
        """One for each place: several paths may stumble there."""
        found: dict[Location, Mistake] = {}
        for key, errors in self.errors.items():
            for error in errors:
                at, name = error.location, self.entry.signature.name
                found.setdefault(at, Mistake(at, error.message, name, key))
        return list(found.values())

    def attempt(self, key: str, step: Callable[..., T], *args: object) -> T | None:
        try:
            return step(*args)
        except FormulaError as error:
            self.errors[key].append(error)
        except Reported:
            pass
        return None

    def scope(self, key: str, shapes: Shapes, way: _Way) -> Scope:
        scope = Scope(self.entry, shapes, way.facts, dict(way.integers))
        scope.wanted_selectors = self.wanted_selectors
        scope.splits_on_shapes = self.splits_on_shapes
        scope.errors, scope.lacks_facts = self.errors[key], not self.trusts_checks
        return scope

    def parsed(self) -> list[tuple[str, Source]]:
        keyed = [("compute", self.compute)] if self.compute else []
        keyed += [("backward", source) for source in self.backward.values()]
        keyed += [("checks", Source(check.condition)) for check in self.entry.checks]
        return [(k, s) for k, s in keyed if self.attempt(k, getattr, s, "statements")]

    def gradient_names(self) -> list[str]:
        results = self.entry.signature.results
        return ["grad"] if len(results) == 1 else [f"grad_{r.value}" for r in results]

    def check_spelling(
        self, parsed: Sequence[tuple[str, Source]], axes: Sequence[str] | None
    ) -> None:
        signature = self.entry.signature
        for key, source in parsed:
            variables = [argument.name.value for argument in signature.arguments]
            if key == "backward":
                variables += [result.value for result in signature.results]
                variables += self.gradient_names()
            self.errors[key] += unknown_names(source, variables, axes)

    def op(self) -> Op:
        parsed = self.parsed()
        op = self.attempt("compute", self.checked, [source for _, source in parsed])
        patterns = (declared.pattern or () for declared in self.entry.tensors.values())
        stars = [item for items in patterns for item in items if isinstance(item, Star)]
        axes = [axis.name.value for axis in named_axes(self.entry)]
        axes += [star.name.value for star in stars]
        self.check_spelling(parsed, list(dict.fromkeys(axes)))
        if op is None or self.mistakes:
            raise SpecError(self.mistakes)
        return op

    def checked(self, sources: Sequence[Source]) -> Op | None:
        """Follows the formula again if some value holds only some arguments' `...`."""
        dims = read_selectors(self.entry, sources)
        try:
            op = self.followed(dims)
        except _TooManyPaths:
            self.splits_on_shapes = False
            op = self.followed(dims)
        wanted = list(self.wanted_selectors)
        if op is None or not any(selector.within for selector in wanted):
            return op
        wanted += [each for each in dims if all(each.dim != w.dim for w in wanted)]
        if len(wanted) <= limits.SELECTORS:
            with suppress(_TooManyPaths):
                return self.followed(wanted)
        names = ", ".join(sorted({name for each in wanted for name in each.within}))
        message = f"with `...` for a pattern, {names} must have the shape of the others"
        refusal = Requirement(unbroadcast(wanted), f"{message}; name their axes")
        return replace(op, requirements=(*op.requirements, refusal))

    def followed(self, selectors: Sequence[Selector]) -> Op | None:
        entry, self.paths, self.leaves = self.entry, [], 0
        shapes = read_shapes(entry, selectors)
        tied = self.attempt("tensors", read_ties, entry, shapes, self.errors["tensors"])
        if tied is None:
            return None
        shapes, ties = tied
        requirements: list[Requirement] = []
        for check in entry.checks:
            facts = [requirement.condition for requirement in requirements]
            if found := self.attempt("checks", self.requirement, check, shapes, facts):
                requirements.append(found)
            else:
                self.trusts_checks = False
        facts = [requirement.condition for requirement in requirements]
        decision = self.explore(shapes, _Way(tuple(facts)))
        if self.mistakes or self.has_broken_path:
            return None
        types = [result.type for path in self.paths for result in path.results]
        shapes = with_axes(shapes, result_axes(types, shapes))
        if EMPTY_AXIS in shapes.axes:
            ties = (*ties, Tie(EMPTY_AXIS, nodes.const(0), "0"))
        wide = "float64" in self.dtypes_named(shapes)
        op = Op(
            entry, shapes, ties, tuple(requirements), decision, (*self.paths,), wide
        )
        return self.attempt("func", self.with_usable_variants, op)

    def dtypes_named(self, shapes: Shapes) -> set[str]:
        results = [result for path in self.paths for result in path.results]
        roots = [result.value for result in results if result.value]
        roots += [node for path in self.paths for node in path.writes.values()]
        types = [*shapes.arguments.values(), *(result.type for result in results)]
        casts = {node.attr for node in walk(roots) if node.op == "cast"}
        return casts | {type.dtype for type in types}

    def with_usable_variants(self, op: Op) -> Op:
        entry, at = op.entry, op.entry.signature.text.locate()
        if len(op.shapes.axes) > limits.ALL_AXES:
            raise FormulaError(at, f"an op may have at most {limits.ALL_AXES} axes")
        selects = any(result.mask for path in op.paths for result in path.results)
        if entry.inplace_variant and selects:
            raise FormulaError(at, "an `x[mask]` result cannot be written in place")
        for name, argument in op.arguments.items():
            idle = not any(name in path.writes for path in op.paths)
            if argument.written and idle and entry.compute:
                raise FormulaError(
                    argument.name.locate(),
                    f"`{name}` is declared as written, but the formula has no "
                    f"`{name}[...] = value`",
                )
        return op

    def condition(
        self,
        source: Source,
        shapes: Shapes,
        facts: Sequence[Node],
        integer_powers: bool,
    ) -> tuple[Evaluator, Node]:
        scope = self.scope("checks", shapes, _Way(tuple(facts)))
        scope.integer_powers = integer_powers
        evaluator = Evaluator(scope, source, evaluate_call)
        try:
            if not evaluator.number(source.expression).uniform:
                raise source.error(None, advice.CHECK_OF_VALUES)
            return evaluator, evaluator.condition(source.expression)
        except (Undecided, UndecidedKind):
            raise source.error(None, "a check must give a bool on every path") from None

    def requirement(
        self, check: Check, shapes: Shapes, facts: Sequence[Node]
    ) -> Requirement:
        source, mark = Source(check.condition), self.mark()
        try:
            evaluator, condition = self.condition(source, shapes, facts, False)
            needs_integers = bool(deciding([condition], evaluator.scope.open_kinds))
        except (FormulaError, Reported):
            needs_integers = True
        if needs_integers:
            self.undo(mark)
            evaluator, condition = self.condition(source, shapes, facts, True)
        if evaluator.decided(condition) is False:
            raise source.error(None, "this can never hold, so every call would fail")
        quoted = f"`{source.quote(source.expression)}`"
        if check.message is None:
            return Requirement(condition, f"expected {quoted}")
        return Requirement(condition, f"{check.message}: expected {quoted}")

    def mark(self) -> _Mark:
        counts = {key: len(errors) for key, errors in self.errors.items()}
        return _Mark(counts, len(self.paths), self.has_broken_path)

    def failed_since(self, mark: _Mark) -> bool:
        grown = (len(e) > mark.errors.get(key, 0) for key, e in self.errors.items())
        return any(grown) or self.has_broken_path > mark.has_broken_path

    def undo(self, mark: _Mark) -> None:
        for key, errors in self.errors.items():
            del errors[mark.errors.get(key, 0) :]
        del self.paths[mark.paths :]
        self.has_broken_path = mark.has_broken_path

    def explore(self, shapes: Shapes, way: _Way) -> Decision | int:
        self.leaves += 1
        if self.leaves >= 2 * limits.PATHS:
            raise _TooManyPaths(
                (self.entry.compute or self.entry.signature.text).locate(),
                f"the `if`s that return, write or reduce pass the limit of "
                f"{limits.PATHS} paths; split the op",
            )
        try:
            path = self.follow(shapes, way)
        except UndecidedKind as undecided:
            choice = undecided.choice
        except Undecided as undecided:
            choice = Choice(undecided.condition)
        else:
            if path is None:
                self.has_broken_path = True
                return 0
            if path not in self.paths:
                self.paths.append(path)
            return self.paths.index(path)
        return self.explore_both(shapes, way, choice)

    def explore_both(self, shapes: Shapes, way: _Way, choice: Choice) -> Decision | int:
        (condition, refusal), mark = choice, self.mark()
        then = self.explore(shapes, way.given(choice, True))
        if refusal and (self.failed_since(mark) or logic.certain(way.facts, condition)):
            return then
        otherwise = self.explore(shapes, way.given(choice, False))
        if refusal and self.failed_since(mark):
            # The formula takes only an integer there, so other calls are refused.
            self.undo(mark)
            required = (*way.requirements, Requirement(condition, refusal))
            way = way.given(choice, True)._replace(requirements=required)
            return self.explore(shapes, way)
        return then if then == otherwise else Decision(condition, then, otherwise)

    def results(self, scope: Scope) -> tuple[Result, ...]:
        if self.compute is None:
            return declared_results(self.entry, scope.shapes)
        evaluator = Evaluator(scope, self.compute, evaluate_call)
        return read_results(evaluator, self.entry, statements.run(evaluator))

    def follow(self, shapes: Shapes, way: _Way) -> Path | None:
        scope, mark = self.scope("compute", shapes, way), self.mark()
        results = self.attempt("compute", self.results, scope)
        backward = {}
        for name in self.backward:
            inner = self.backward_scope(name, shapes, way, results)
            if gradient := self.attempt("backward", self.gradient, name, inner):
                backward[name] = gradient
                scope.names = inner.names | scope.names
            scope.open_kinds |= inner.open_kinds
        if self.failed_since(mark):
            # The mistake may be a float where the formula needs an integer.
            for choice in reversed(scope.open_kinds.values()):
                if choice.refusal:
                    self.undo(mark)
                    raise UndecidedKind(choice)
        if results is None:
            return None
        roots = [node for r in results for node in (r.value, r.mask) if node]
        roots += [*scope.writes.values(), *backward.values()]
        if undecided := deciding(roots, scope.open_kinds):
            raise UndecidedKind(undecided)
        return Path(
            (*way.requirements, *scope.requirements),
            results,
            scope.writes,
            backward,
            scope.names,
            scope.narrowed,
            scope.places,
        )

    def backward_scope(
        self, name: str, shapes: Shapes, way: _Way, results: Sequence[Result] | None
    ) -> Scope:
        types = [result.type for result in results or ()]
        shapes = with_axes(shapes, result_axes(types, shapes))
        scope = self.scope("backward", shapes, way)
        scope.computes_on_any = True
        scope.arguments = {
            key: replace(value, written=False) for key, value in scope.arguments.items()
        }
        if isinstance(argument := scope.variables[name], Maybe):
            scope.facts.append(argument.given)
        texts, grads = self.entry.signature.results, self.gradient_names()
        if results is None:
            unknown = [*(text.value for text in texts), *grads]
            scope.variables.update(dict.fromkeys(unknown, Broken()))
            return scope
        for text, grad, result in zip(texts, grads, results, strict=True):
            kind, axes = shapes.kind(result.type.dtype), result.type.axes
            tensors = {text.value: text.value}
            if shapes.differentiable(result.type.dtype):
                tensors[grad] = gradient_name(text.value)
            for variable, tensor in tensors.items():
                scope.variables[variable] = node = nodes.tensor(tensor, kind, axes)
                if result.extent is not None:
                    scope.extents.declare(node, result.extent)
        return scope

    def gradient(self, name: str, scope: Scope) -> Node:
        source, shapes = self.backward[name], scope.shapes
        type = shapes.arguments[name]
        if not shapes.differentiable(type.dtype):
            raise source.error(None, f"`{name}` is {type.dtype}, so it has no gradient")
        evaluator = Evaluator(scope, source, evaluate_call)
        returned = statements.run(evaluator)
        if returned is None:
            raise source.error(source.statements[-1], statements.NO_RETURN)
        node = evaluator.node(*returned)
        if not node.axes <= type.axes:
            raise source.error(
                returned.at,
                f"this has the axes {describe_axes(node.axes, shapes)}, but `{name}` has "
                f"{describe_axes(type.axes, shapes)}; sum over the others",
            )
        node = nodes.convert(node, "float")
        broadcast = node.axes - scope.narrowed.get(name, type).axes
        return nodes.reduce("sum", node, sorted(broadcast)) if broadcast else node
