"""Writes the statements of a blocked CPU kernel, each in the outermost loop that it can stand in.

templates/cpu/blocked.j2 prints the loops and declares what the statements use.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codegen.emit.cpp_body import (
    ATOM,
    SCALARS,
    TYPES,
    check_sites,
    fold_name,
    generic_name,
)
from codegen.emit.cpu_operands import Local, View, Views
from codegen.emit.cpu_values import CpuBody, uniform_source
from codegen.ir import build
from codegen.ir.blocked_nodes import (
    Fetch,
    Folded,
    IndexSize,
    Narrowed,
    Place,
    Reach,
    Read,
    Tabled,
    Total,
)
from codegen.ir.folds import SUM
from codegen.ir.graph import NO_AXES, Axes, Node, axes_of, walk
from codegen.ir.kernel_nodes import Uniform
from codegen.ir.nodes import Apply, Check, Const, Fault, Position, Present
from codegen.passes.blocked_tables import Coordinate, Table
from codegen.passes.interior import Interior
from codegen.passes.schedule_blocked import Blocked
from codegen.passes.small_integers import SmallIntegers
from codegen.plan.model import Effect

# What the template declares or calls.
_OWN_NAMES = """
    launch shape tiling tile lines block i u totals kJam kCount kWhole blocked
    require from_bits narrowed each_position share_tiles gather_copies
    """.split()
_ADDRESSES: dict[type, str] = {Place: "Place", Reach: "Reach<Small>"}
_LONGEST_INLINE = 60
# As tuning::kChainedVectors: a longer sum is carried in double.
_LONGEST_CHAIN = 16
# Marks the name of a value that each of the vectors or lines in registers has its own of.
_MARKED = re.compile("\0(\\w+)\0")


@dataclass(eq=False)
class Loop:
    """`kind` names a macro of the template. Its body holds statements, and further loops."""

    kind: str
    counter: str = ""
    bounds: tuple[str, str] = ("", "")
    axes: Axes = NO_AXES
    body: list[str | Loop] = field(default_factory=list)
    # The open loop over the vectors or lines in registers. It ends the body so far.
    together: Loop | None = None
    # For such a loop: the arrays that take its values to later ones.
    arrays: list[Local] = field(default_factory=list)

    def add(self, item: str | Loop) -> None:
        """After all that it holds so far."""
        self.body += filter(None, [self.together, item])
        self.together = None


class _Plane(NamedTuple):
    """The bounds of some rows by their axes, and of their columns, with each one's values."""

    rows: Mapping[str, tuple[str, str]]
    end: str
    values: Sequence[Node]
    interior: Interior | None
    by_columns: bool = False


class BlockedWriter(CpuBody):
    """After `write`, the public members are what the template prints."""

    def __init__(self, kernel: Blocked, integers: SmallIntegers) -> None:
        super().__init__(kernel.stage, integers, kernel.graph.names, _OWN_NAMES)
        self.kernel, self.loops, self.lanes = kernel, kernel.loops, kernel.loops.lanes
        self.jammed = (
            self.loops.line if kernel.lines > 1 else self.lanes * (kernel.vectors > 1)
        )
        self.views = Views(kernel, integers, self.identifiers)
        self.tables = [self.identifiers.new(f"{t.name}_table") for t in kernel.tables]
        self.flushed: list[tuple[View, str]] = []
        self._uniforms: dict[tuple[Node, str], Local] = {}
        self._scopes: list[Loop] = []
        self._known: list[dict[Node, tuple[str, int]]] = []
        self._counters: dict[str, str] = {}
        self._vector = "i"
        self._jams = False
        self._defined_in: dict[str, tuple[Loop, str]] = {}
        self._escaped: set[str] = set()
        self._named: set[Node] = set()
        self._inner_sums: set[Node] = set()
        self._siblings: dict[Node, list[Folded]] = {}

    def write(self) -> BlockedWriter:
        kernel = self.kernel
        self.counts = list(map(self._known_to_host, kernel.graph.counts.values()))
        self.boxes = list(map(self._box, kernel.tables))
        self.finish: Loop | None = None
        with self._root() as self.tile:
            for number, table in enumerate(kernel.tables):
                self._fill(table, self.tables[number])
            if kernel.totals:
                self._add_up()
            elif kernel.interior:
                self._visit_line_by_line(kernel.interior)
            else:
                self._visit_elements()
        self.tile_views = self.views.take()
        if kernel.totals:
            self._study(kernel.graph.roots)
            with self._root() as self.finish, self._inner_loops():
                self._perform(kernel.graph.by_row)
        self.finish_views = self.views.take()
        return self

    def uniforms(self, root: Loop) -> list[Local]:
        text = " ".join(
            [*self._statements(root), *(guard for _, guard in self.flushed)]
        )
        words = set(re.findall(r"\w+", text))
        return [local for local in self._uniforms.values() if local.name in words]

    def spelled(self, statement: str) -> str:
        """With each marked value as a variable, or as an element of its array."""
        defined = re.match(r"const [^\0=]+ \0(\w+)\0", statement)
        if defined and defined[1] in self._escaped:
            statement = statement[defined.start(1) - 1 :]
        return _MARKED.sub(lambda m: m[1] + "[u]" * (m[1] in self._escaped), statement)

    def _statements(self, loop: Loop) -> Iterator[str]:
        yield from loop.bounds
        for item in loop.body:
            yield from [item] if isinstance(item, str) else self._statements(item)

    # The loops.

    def _fill(self, table: Table, name: str) -> None:
        rows = {
            axis: (f"{name}.first_row({n})", f"{name}.end_row({n})")
            for n, axis in enumerate(table.row_axes)
        }
        with ExitStack() as stack:
            shift, end = "0", "tile.end"
            if table.phase:
                bounds = f"{name}.first_phase()", f"{name}.end_phase()"
                shift = stack.enter_context(self._counted(table.phase, bounds, "phase"))
                end = f"{name}.end_column({shift})"

            def store(values: Sequence[Node]) -> None:
                at = "".join(f", {self._counters[axis]}" for axis in rows)
                self.expression(values[0])
                value, _ = self.as_type(values[0], self.type_of(table.value))
                self._put(f"{name}.store({self._vector}, {value}, {shift}{at});", None)

            plane = _Plane(rows, end, [table.value], table.interior, table.by_columns)
            self._sweep(plane, store)

    def _visit_line_by_line(self, interior: Interior) -> None:
        graph, line = self.kernel.graph, self.loops.line

        def store(values: Sequence[Node]) -> None:
            pairs = zip(graph.by_element, values, strict=True)
            self._perform([replace(effect, values=(value,)) for effect, value in pairs])

        rows = {line: ("tile.first_line", "tile.end_line")} if line else {}
        self._sweep(_Plane(rows, "tile.end", graph.roots, interior), store)

    def _sweep(self, plane: _Plane, write: Callable[[Sequence[Node]], None]) -> None:
        """Visits single vectors. A border goes down the rows, which share its indices."""
        lanes, interior = frozenset([self.lanes]), plane.interior
        self._study([*plane.values, *(interior.values if interior else ())])
        self._jams, self._vector = False, "i"
        columns = Loop("columns", bounds=("", plane.end), axes=lanes)
        bounds = (n for limit in interior.limits for n in limit) if interior else ()
        moving = axes_of(bounds).intersection(plane.rows)
        is_down = not moving if interior else plane.by_columns
        outer, inner = ({}, plane.rows) if is_down else (plane.rows, {})
        with self._rows(outer):
            if interior:
                name = self.identifiers.new("interior")
                texts = [", ".join(self.expressions(each)) for each in interior.limits]
                limits = "".join(f".limited({text})" for text in texts)
                whole = f"Interior{{tile.first, {plane.end}}}"
                self._put(
                    f"const auto {name} = {whole}{limits}.aligned(tile.first);", None
                )
                with (
                    self._rows(inner),
                    self._inside(Loop("interior", name, axes=lanes)),
                ):
                    write(interior.values)
                columns.kind, columns.counter = "border", name
            with self._inside(columns), self._rows(inner):
                write(plane.values)

    @contextmanager
    def _rows(self, rows: Mapping[str, tuple[str, str]]) -> Iterator[None]:
        with ExitStack() as stack:
            for axis, bounds in rows.items():
                wish = _counter_name(axis) if axis in self.loops.axes else "row"
                stack.enter_context(self._counted(axis, bounds, wish))
            yield

    def _visit_elements(self) -> None:
        graph = self.kernel.graph
        self._study(graph.roots)
        with self._tile_loops():
            # A store may overwrite what they are folded from.
            for effect in graph.by_row:
                self._named.update(effect.values)
                self.expression(effect.values[0])
            if graph.by_element:
                with self._inner_loops():
                    self._perform(graph.by_element)
            self._perform(graph.by_row)

    def _add_up(self) -> None:
        self._study(self.kernel.totals)
        with self._inner_loops():
            count = self.kernel.lines * self.kernel.vectors
            sums = [self.identifiers.new("sum") for _ in self.kernel.totals]
            for name in sums:
                self._scopes[-1].add(
                    f"Folds<{fold_name(SUM, 'float')}<Float>, {count}> {name};"
                )
            with self._tile_loops():
                for name, term in zip(sums, self.kernel.totals, strict=True):
                    self.expression(term)
                    live = f"math::where({self._vector}.live(), {self.as_type(term, 'Float')[0]}, Float(0))"
                    self._put(
                        self._if_real(
                            f"{name}[{'u' if self.jammed else 0}].add({live});"
                        ),
                        None,
                    )
            at = "".join(f", {self._counters[axis]}" for axis in self.loops.inner)
            for number, name in enumerate(sums):
                self._scopes[-1].add(f"totals.add({number}, {name}{at});")
        self._jams = False

    @contextmanager
    def _root(self) -> Iterator[Loop]:
        root = Loop("root")
        self._scopes, self._known = [root], [{}]
        self._done = ChainMap(*self._known)  # type: ignore[assignment]
        yield root

    @contextmanager
    def _inside(self, loop: Loop) -> Iterator[None]:
        self._switch([*self._scopes, loop], [*self._known, {}])
        yield
        loop.add("")
        self._switch(self._scopes[:-1], self._known[:-1])
        self._scopes[-1].add(loop)

    def _switch(
        self, scopes: list[Loop], known: list[dict[Node, tuple[str, int]]]
    ) -> None:
        self._scopes, self._known = scopes, known
        self._done = ChainMap(*reversed(known))  # type: ignore[assignment]

    @contextmanager
    def _counted(
        self, axis: str, bounds: tuple[str, str], wish: str, kind: str = "counted"
    ) -> Iterator[str]:
        outer, counter = dict(self._counters), self.identifiers.new(wish)
        self._counters[axis] = counter
        with self._inside(Loop(kind, counter, bounds, frozenset([axis]))):
            yield counter
        self._counters = outer

    @contextmanager
    def _tile_loops(self) -> Iterator[None]:
        line, self._jams = self.loops.line, bool(self.jammed)
        self._vector = "block[u]" if self.jammed == self.lanes else "block[0]"
        with ExitStack() as stack:
            if line and self.jammed == line:
                self._counters[line] = "lines[u]"
                stack.enter_context(self._inside(Loop("lines", axes=frozenset([line]))))
            elif line:
                bounds = "tile.first_line", "tile.end_line"
                stack.enter_context(self._counted(line, bounds, _counter_name(line)))
            stack.enter_context(
                self._inside(Loop("blocks", axes=frozenset([self.lanes])))
            )
            yield

    @contextmanager
    def _inner_loops(self, axes: Sequence[str] | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            for axis in self.loops.inner if axes is None else axes:
                fixed, number = self.kernel.fixed.get(axis), self.kernel.numbers[axis]
                kind, bounds = "counted", ("0", str(fixed or f"tiling.size[{number}]"))
                if axis in self.kernel.unrolled:
                    kind = "unrolled" if fixed else "keyed"
                    bounds = bounds if fixed else (f"shape.size({number})", bounds[1])
                wish = _counter_name(axis)
                stack.enter_context(self._counted(axis, bounds, wish, kind))
            yield

    # The statements.

    def _study(self, roots: Iterable[Node]) -> None:
        """Finds the values that need a variable, and the folds that can share their loops."""
        roots, levels = list(roots), dict[Node, int]()
        groups: dict[object, list[Folded]] = {}
        self._uses.clear()
        self._count(roots)
        for node in walk(roots):
            levels[node] = max(map(levels.__getitem__, node.args), default=0)
            self._named.update(arg for arg in node.args if arg.axes != node.axes)
            if isinstance(node, Folded):
                levels[node] += 1
                group = groups.setdefault((node.over, node.axes, levels[node]), [])
                group.append(node)
                self._siblings[node] = group
                if _is_sum(node) and _is_sum(node.args[0]):
                    self._inner_sums.update(n for n in node.args if self._uses[n] == 1)

    def _home(self, axes: Axes) -> int:
        places = (n for n, scope in enumerate(self._scopes) if scope.axes & axes)
        return max(places, default=0)

    def _is_jammed(self, axes: Axes) -> bool:
        return self._jams and self.jammed in axes

    def _put(self, statement: str, axes: Axes | None) -> Loop:
        """Where a value with these axes belongs; without any, in the innermost loop."""
        scope = self._scopes[-1 if axes is None else self._home(axes)]
        if self._jams if axes is None else self._is_jammed(axes):
            scope.together = scope = scope.together or Loop("together")
        scope.body.append(statement)
        for name in _MARKED.findall(statement):
            home, type = self._defined_in.get(name, (scope, ""))
            if home is not scope and name not in self._escaped:
                self._escaped.add(name)
                home.arrays.append(Local(name, type, ""))
        return scope

    def _is_eager(self, node: Node) -> bool:
        return node not in self._done and not isinstance(node, Folded)

    def _define(self, node: Node) -> None:
        if isinstance(node, Folded):
            return self._fold(self._siblings[node])
        self.lines = []
        text, precedence = self._spell(node)
        for line in self.lines:
            self._put(line, node.axes)
        is_plain = not (node.args or isinstance(node, Read)) or _MARKED.fullmatch(text)
        is_short = self._uses[node] < 2 and len(text) <= _LONGEST_INLINE
        loads = isinstance(node, Read | Place | Reach | Fetch | Tabled)
        wanted = loads or node in self.names or node in self._named or not is_short
        if wanted and not is_plain and not text.isidentifier():
            name = self.identifiers.new(self.names.get(node) or self._wish(node))
            type = _ADDRESSES.get(node.__class__) or self.type_of(node)
            text, value = f"\0{name}\0" if self._is_jammed(node.axes) else name, text
            self._defined_in[name] = (
                self._put(f"const {type} {text} = {value};", node.axes),
                type,
            )
            precedence = ATOM
        self._known[self._home(node.axes)][node] = text, precedence
        if isinstance(node, Fetch) and (index := self.kernel.row_index(node)):
            self._prefetch(node, index)

    def _prefetch(self, row: Fetch, index: Read) -> None:
        line = self.loops.line or ""
        if line not in self._counters or self.jammed == line:
            return
        at = (
            f"tile.line_after({self._counters[a]})" if a == line else self._counters[a]
            for a in self.views.axes(index.number)
        )
        later = self.views.of(index.number).call("load", None, *at)
        args = self._vector, later, *self._positions(row.number)
        self._put(
            f"{self.views.of(row.number).call('prefetch', None, *args)};", row.axes
        )

    def _wish(self, node: Node) -> str:
        if isinstance(node, Place):
            return f"{self.views.label(node.number)}_at"
        if isinstance(node, Tabled):
            return self.kernel.tables[node.number].name
        if isinstance(node, Reach):
            return f"{self.views.label(node.number)}_reach"
        if isinstance(node, Read | Fetch):
            return self.views.label(node.number)
        return generic_name(node)

    def _fold(self, group: Sequence[Folded]) -> None:
        axes, over = group[0].axes, group[0].over
        outer, home = (self._scopes, self._known), self._home(axes) + 1
        self._switch(self._scopes[:home], self._known[:home])
        scope, new = self._scopes[-1], self.identifiers.new
        count, place = ("kJam", "u") if self._is_jammed(axes) else ("1", "0")
        terms = 1
        for axis in over:
            terms *= self.kernel.fixed.get(axis, _LONGEST_CHAIN + 1)
        folds, carried = dict[Folded, str](), dict[str, str]()
        for node in group:
            folds[node] = name = new(f"{self.names.get(node, node.fold.name)}_fold")
            type = self._fold_type(node)
            # Adding to -0 takes no instruction, and the outer sum still starts at 0.
            start = f"({type}{{{self.type_of(node)}(-0.0)}})" * (
                node in self._inner_sums
            )
            scope.body.append(f"Folds<{type}, {count}> {name}{start};")
            if _is_sum(node) and terms > _LONGEST_CHAIN:
                carried[name] = new(f"{name}_rest")
                scope.body.append(
                    f"Carried<{self.type_of(node)}, {count}> {carried[name]};"
                )
        if counter := new("terms") if carried else "":
            scope.body.append(f"int64_t {counter} = 0;")
        with self._inner_loops(over):
            for node, name in folds.items():
                for arg in node.args:
                    self.expression(arg)
                values = (
                    self.as_type(*p)[0] for p in zip(node.args, self._input_types(node))
                )
                statement = f"{name}[{place}].add({', '.join(values)});"
                self._put(statement, axes.union(over))
            if carried:
                self._scopes[-1].add(f"++{counter};")
            for name, rest in carried.items():
                self._scopes[-1].add(f"{rest}.take({name}, {counter});")
        for name, rest in carried.items():
            scope.add(f"{rest}.give_back({name}, {counter});")
        for node, name in folds.items():
            self._known[-1][node] = f"{name}[{place}].result()", ATOM
        self._switch(*outer)

    def _input_types(self, node: Folded) -> list[str]:
        if not node.fold.locates:
            return [self.type_of(node)]
        kinds = TYPES if self.is_vector(node) else SCALARS
        return [kinds[node.args[0].kind], self.type_of(node)]

    def _fold_type(self, node: Folded) -> str:
        kind, types = node.args[0].kind, self._input_types(node)
        name = fold_name(node.fold.in_order or node.fold, kind)
        return f"{name}<{', '.join(types[:1] if kind == 'int' else types)}>"

    def _perform(self, effects: Sequence[Effect]) -> None:
        for value in (value for effect in effects for value in effect.values):
            self.expression(value)
        for effect in effects:
            view = self.views.of(effect.target)
            text, _ = self.as_type(
                effect.values[0],
                view.type if view.by_lanes else SCALARS[effect.values[0].kind],
            )
            if effect.action == "scatter":
                place, *indices = (self._done[each][0] for each in effect.values[1:])
                assert isinstance(shared := effect.values[1], Place)
                count = len(self.stage.operands[effect.target].indexed)
                varying = [n for n in range(count) if n not in shared.picked]
                statement = view.call(
                    "add", varying, place, self._vector, text, *indices
                )
            else:
                at = self._positions(effect.target)
                statement = view.call(
                    "store", None, *[self._vector][: view.by_lanes], text, *at
                )
            guard = "" if effect.guard is build.TRUE else self.scalar(effect.guard)
            self._put(self._if_real(f"{statement};", guard), None)
            if (
                effect.action == "store"
                and view.by_lanes
                and (view, guard) not in self.flushed
            ):
                self.flushed.append((view, guard))

    def _if_real(self, statement: str, guard: str = "") -> str:
        repeats = self._jams and self.jammed == self.loops.line
        tests = " && ".join(filter(None, [guard, "lines.has(u)" * repeats]))
        return f"if ({tests}) {statement}" if tests else statement

    def _positions(self, number: int) -> list[str]:
        found = [self._counters[axis] for axis in self.views.axes(number)]
        group = self.kernel.groups.get(number)
        return [*found, str(group.index(number))] if group else found

    def _spell(self, node: Node) -> tuple[str, int]:
        if isinstance(node, Position):
            (axis,) = node.order
            lanes = f"{self._vector}.template positions<{self.type_of(node)}>()"
            if self._jams and axis == self.jammed and self.kernel.looks_ahead:
                return "lines.ahead(u)", ATOM
            return lanes if axis == self.lanes else self._counters[axis], ATOM
        if isinstance(node, Read | Place | Reach | Fetch | Tabled | Total):
            return self._load(node), ATOM
        if isinstance(node, IndexSize):
            return f"{self.views.of(node.number).name}.size({node.axis})", ATOM
        if isinstance(node, Narrowed):
            text, precedence = self._done[node.args[0]]
            is_small = node.args[0] in self.integers.small
            return (
                (text, precedence) if is_small else (f"narrowed<Small>({text})", ATOM)
            )
        return super()._spell(node)

    def _load(self, node: Read | Place | Reach | Fetch | Tabled | Total) -> str:
        vector = [self._vector] if self.is_vector(node) else []
        args = [self._done[arg][0] for arg in node.args]
        if isinstance(node, Total):
            at = (self._counters[axis] for axis in self.loops.inner)
            return f"Real(totals.load({', '.join([str(node.number), *at])}))"
        if isinstance(node, Tabled):
            return f"{self.tables[node.number]}.load({', '.join([*vector, *args])})"
        view = self.views.of(node.number)
        if isinstance(node, Place):
            return view.call("place", node.picked, *self._positions(node.number), *args)
        if isinstance(node, Reach):
            return view.call("reach", node.varying, *vector, *args)
        if isinstance(node, Fetch) and node.how == "near":
            return view.call("load", None, *args)
        if isinstance(node, Fetch):
            count = 3 if node.how == "inside" else len(args)
            return view.call(
                node.how, node.varying or None, args[0], *vector, *args[1:count]
            )
        is_offset = vector and self.stage.operands[node.number].access == "position"
        types = [self.type_of(node)] if is_offset else None
        return view.call("load", types, *vector, *self._positions(node.number))

    def is_vector(self, node: Node) -> bool:
        return self.lanes in node.axes

    def leaf(self, node: Node, indices: Sequence[str]) -> str:
        assert isinstance(node, Uniform)
        return self.uniform(node, SCALARS[node.kind])

    def uniform(self, node: Uniform, type: str) -> str:
        scalar, source = SCALARS[node.kind], uniform_source(self.stage, node)
        if (node, scalar) not in self._uniforms:
            own = self.stage.uniforms[node.number]
            for number, operand in enumerate(self.stage.operands):
                if isinstance(own, Present) and own.name == operand.tensor:
                    source = f"!shape[{number}].absent"
            name = self.identifiers.new(self.name_of(node))
            self._uniforms[node, scalar] = Local(name, scalar, source)
        name = self._uniforms[node, scalar].name
        return name if type == scalar else f"{type}({name})"

    def check(self, fault: Fault, value: str, ok: str) -> str:
        site = check_sites(self.stage).index(fault)
        vector = f"{self._vector}, " * self._checks_lanes
        return f"require(launch, {site}, {vector}{value}, {ok});"

    def _operand(self, node: Node, arg: Node) -> tuple[str, int]:
        self._checks_lanes = isinstance(node, Check) and self.is_vector(node)
        return super()._operand(node, arg)

    # What the launch needs before any tile.

    def _known_to_host(self, node: Node) -> str:
        if isinstance(node, Const):
            return self.scalar(node)
        if isinstance(node, Uniform):
            return uniform_source(self.stage, node)
        assert isinstance(node, Apply)
        args = (f"int64_t({self._known_to_host(arg)})" for arg in node.args)
        return f"math::{node.key}({', '.join(args)})"

    def _box(self, table: Table) -> str:
        def form(coordinate: Coordinate) -> str:
            steps = {self.kernel.numbers[axis]: step for axis, step in coordinate}
            each = (steps.get(n, build.const(0)) for n in range(max(steps) + 1))
            return f"{{{', '.join(map(self._known_to_host, each))}}}"

        rows = f", {{{', '.join(map(form, table.rows))}}}" * bool(table.rows)
        return f"{{sizeof(ElementOf<{self.type_of(table.value)}>), {form(table.column)}{rows}}}"


def _is_sum(node: Node) -> bool:
    return isinstance(node, Folded) and (node.fold, node.kind) == (SUM, "float")


def _counter_name(axis: str) -> str:
    return (
        "iteration"
        if axis.startswith("loop ")
        else axis.lower() if axis.isalnum() else "line"
    )
