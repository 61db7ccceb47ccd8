"""Seed a global generator, at a place that runs before its first use."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpu_repro.patch.changes import SeedGlobals
from gpu_repro.patch.imports import add_code, after_imports
from gpu_repro.patch.names import (
    Definition,
    Function,
    called_name,
    dotted,
    enclosing_names,
    full_name,
    is_main_guard,
    mentions,
    names_leading_to,
    statements_in,
)
from gpu_repro.patch.replacements import Place, Replacement
from gpu_repro.patch.script_seed import GLOBAL_SEEDERS, is_seeding_call, option_at, seed_text
from gpu_repro.patch.source_file import CannotEdit, Project, SourceFile, expressions_in

SEEDING_LINES = {"random": "random.seed({})", "numpy": "numpy.random.seed({})", "torch": "torch.manual_seed({})"}
STARTS_PROCESSES = {"spawn", "start_processes", "Process", "notebook_launcher"}
CALLS_ITS_ARGUMENT = {"Fire", "run", *STARTS_PROCESSES}


def seed_globals(project: Project, change: SeedGlobals) -> list[Replacement]:
    if change.rng not in SEEDING_LINES:
        raise CannotEdit(f"{change.rng} is no global generator")
    file, start = _start_of_run(project, change)
    first_use = file.begin(start.first_use) if start.first_use else None
    place = (
        _beside_seeding_calls(file, start.statements, change.rng)
        or _after_parsing_arguments(file, start.statements)
        or after_imports(file, before=first_use)
    )
    line = SEEDING_LINES[change.rng].format(seed_text(file, place, change.seed))
    return add_code(file, place, [line], [change.rng])


@dataclass
class StartOfRun:
    """Follows a file's statements in the order in which they run, up to the first that may use the generator."""

    file: SourceFile
    uses: list[ast.stmt]
    callers: set[str]  # the functions and classes through which a use may be reached
    statements: list[ast.stmt] = field(default_factory=list)  # that certainly run before it, in the same process
    first_use: ast.stmt | None = None  # at module level
    _entered: set[str] = field(default_factory=set)

    def follow(self, is_main: bool) -> "StartOfRun":
        for statement in self.file.tree.body:
            if (is_main or not is_main_guard(statement)) and not self._runs_before_use([statement]):
                self.first_use = statement
                break
        return self

    def _runs_before_use(self, block: list[ast.stmt]) -> bool:
        for statement in block:
            if statement in self.uses:
                return False
            if isinstance(statement, Function):
                continue
            if is_main_guard(statement) or isinstance(statement, ast.With | ast.Try):
                header = expressions_in(statement)
                if any(mentions(node, self.callers) for node in header):
                    return False
                if not self._runs_before_use(getattr(statement, "body", [])):
                    return False
            elif not all(map(self._runs_before_use, self._bodies_called_by(statement))):
                return False
            inside = [statement, *statements_in(statement)]
            if any(node in self.uses for node in inside):
                return False
            if not isinstance(statement, Definition) and mentions(statement, self.callers):
                return False
            self.statements.append(statement)
        return True

    def _bodies_called_by(self, statement: ast.stmt) -> Iterator[list[ast.stmt]]:
        """Yield the certain part of each of the file's functions that a simple statement calls, such as `main`."""
        functions = {node.name: node for node in self.file.tree.body if isinstance(node, Function)}
        match statement:
            case ast.Expr(value=ast.Call() as call) | ast.Assign(value=ast.Call() as call):
                if called_name(self.file, call) == "exit" and call.args and isinstance(call.args[0], ast.Call):
                    call = call.args[0]
            case _:
                return
        name, arguments = dotted(call.func), [*call.args, *(item.value for item in call.keywords)]
        if called_name(self.file, call) in CALLS_ITS_ARGUMENT and name not in functions:
            name = next((name for name in map(dotted, arguments) if name in functions), "")
            if name and called_name(self.file, call) in STARTS_PROCESSES:
                self.statements.clear()  # a new process does not inherit the parent's seeds
        elif any(mentions(argument, self.callers) for argument in arguments):
            return
        if name in functions and name not in self._entered:
            self._entered.add(name)
            body = functions[name].body
            returns = (i for i, node in enumerate(body) if any(isinstance(n, ast.Return) for n in statements_in(node)))
            yield body if name in self.callers else body[: next(returns, len(body))]


def _start_of_run(project: Project, change: SeedGlobals) -> tuple[SourceFile, StartOfRun]:
    """Choose the file to edit: that of the use if importing it may draw, and else the main one."""
    try:
        file = project.file(change.site.file)
        uses = file.statements_at(change.site.line)
    except CannotEdit:
        main = project.file(change.main_file)
        return main, StartOfRun(main, [], set())
    callers = names_leading_to(file, enclosing_names(file, uses[0]))
    is_main = file.name == change.main_file
    start = StartOfRun(file, uses, callers).follow(is_main)
    if is_main or start.first_use:
        return file, start
    main = project.file(change.main_file)
    return main, StartOfRun(main, [], names_leading_to(main, callers)).follow(is_main=True)


def _beside_seeding_calls(file: SourceFile, statements: list[ast.stmt], rng: str) -> Place | None:
    """The place after the script's first group of seeding calls."""
    found = None
    for statement in statements:
        is_simple = isinstance(statement, ast.Expr | ast.Assign)
        calls = [node for node in expressions_in(statement) if isinstance(node, ast.Call) and is_simple]
        if any(GLOBAL_SEEDERS.get(full_name(file, call.func)) == rng for call in calls):
            break  # the generator had no seed when it was used, so this runs later than it seems
        seeds = any(is_seeding_call(file, call) for call in calls)
        if found and not (seeds and statement in file.block_of(found)):
            break
        if seeds:
            found = statement
    return Place(found, after=True) if found else None


def _after_parsing_arguments(file: SourceFile, statements: list[ast.stmt]) -> Place | None:
    """The first place at which the script's seed option is known."""
    places = (Place(statement, after) for statement in statements for after in (False, True))
    return next((place for place in places if option_at(file, place)), None)
