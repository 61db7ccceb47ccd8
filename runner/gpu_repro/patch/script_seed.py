"""Find the script's own seed, so that a fix follows its seed option."""

import ast
import re
from collections.abc import Collection, Iterator

from gpu_repro.patch.changes import Seed
from gpu_repro.patch.names import (
    Function,
    Loop,
    bound_by,
    called_name,
    dotted,
    earlier_statements,
    full_name,
    inner_names,
    is_assigned,
    parameters,
    prefixes,
    scope_of,
    scopes_around,
    statements_in,
)
from gpu_repro.patch.replacements import Place
from gpu_repro.patch.source_file import SourceFile, expressions_in

GLOBAL_SEEDERS = {
    "random.seed": "random",
    "numpy.random.seed": "numpy",
    "torch.manual_seed": "torch",
    "torch.random.manual_seed": "torch",
    "torch.cuda.manual_seed": "cuda",
    "torch.cuda.manual_seed_all": "cuda",
}
SEEDING_HELPER = re.compile(r"_?((set|setup|fix|init)_(\w+_)?seeds?|seed_(everything|all|torch)|random_seed)")
SEED_OPTION = re.compile(r"((random|manual|rng|global)_?)?seed", re.IGNORECASE)
PARSES_ARGUMENTS = re.compile(r"_?(parse|get)_(known_)?(args|arguments|opts?)")
SAME_IN_EVERY_RUN = {"int", "get", "getenv", "get_rank"}  # calls from which a seed variable may be assigned
ARITHMETIC = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.BinOp, ast.operator, ast.expr_context)


def seed_text(file: SourceFile, place: Place, seed: Seed, replaced: ast.expr | None = None) -> str:
    """The source text of the seed to use at a place. It uses no variable of the seed that is being `replaced`."""
    hidden = set() if place.after else inner_names(expressions_in(place.statement))
    avoided = set(_variables(replaced)) if replaced and not isinstance(replaced, ast.Call) else set()
    for candidate in _candidates(file, place):
        variables = _variables(candidate)
        if replaced and ast.dump(candidate) == ast.dump(replaced):
            continue
        if not any(name in avoided or name.partition(".")[0] in hidden or _varies(file, name) for name in variables):
            text = file.text_of(candidate) if candidate in file.parents else ""
            return text if text and text.isprintable() else ast.unparse(candidate)
    return str(seed.value)


def is_seeding_call(file: SourceFile, node: ast.AST) -> bool:
    """Whether a node seeds a global generator, directly or through a function like `set_seed`."""
    if not isinstance(node, ast.Call):
        return False
    return full_name(file, node.func) in GLOBAL_SEEDERS or bool(SEEDING_HELPER.fullmatch(called_name(file, node)))


def is_about_seed(condition: ast.expr) -> bool:
    """Whether a condition mentions a seed, as `args.seed is not None` does. Seeding under it is optional."""
    return "seed" in ast.unparse(condition).lower()


def option_at(file: SourceFile, place: Place) -> ast.expr | None:
    """Return `args.seed` if argparse gives it a number, and the parsed arguments are in scope at this place."""
    if (option := _seed_option(file)) is None:
        return None
    for scope in scopes_around(file, place.statement):
        for name in _parsed_arguments(file, scope):
            if scope_of(file, name, place.statement) is scope and is_assigned(file, name, place):
                return ast.Attribute(ast.Name(name, ast.Load()), option, ast.Load())
    return None


def _candidates(file: SourceFile, place: Place) -> Iterator[ast.expr]:
    """Yield the expressions that hold the seed at this place, the best first."""
    scope = scope_of(file, "seed", place.statement)
    if isinstance(scope, Function) and "seed" in parameters(scope) and not _defaults_to_none(scope, "seed"):
        yield ast.Name("seed", ast.Load())
    calls = [node for node in file.nodes if isinstance(node, ast.Call) and is_seeding_call(file, node)]
    given = (_seed_argument(call) for call in sorted(calls, key=file.begin))
    usable = [argument for argument in given if argument and _holds_at(file, argument, place)]
    yield from filter(_variables, usable)
    if option := option_at(file, place):
        yield option
    yield from usable


def _defaults_to_none(function: Function, name: str) -> bool:
    given = function.args
    positional = zip(reversed([*given.posonlyargs, *given.args]), reversed(given.defaults), strict=False)
    defaults = [*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    return any(arg.arg == name and default and ast.unparse(default) == "None" for arg, default in defaults)


def _seed_argument(call: ast.Call) -> ast.expr | None:
    """The seed that a call is given, if evaluating it again gives the same number."""
    seed = next(iter([*call.args, *(item.value for item in call.keywords if item.arg in ("seed", "a"))]), None)
    if seed is None or (isinstance(seed, ast.Constant) and type(seed.value) is not int):
        return None
    return seed if all(isinstance(node, ARITHMETIC) for node in ast.walk(seed)) else None


def _variables(node: ast.AST) -> list[str]:
    """The names in an expression, each with all its attributes."""
    if name := dotted(node):
        return [name]
    return [name for child in ast.iter_child_nodes(node) for name in _variables(child)]


def _holds_at(file: SourceFile, seed: ast.expr, place: Place) -> bool:
    """Whether the argument of a seeding call can be evaluated at another place, with the same meaning."""
    statement = file.statement_of(seed)
    has_run = statement in earlier_statements(file, place, scopes_around(file, statement)[0])
    for outer in file.ancestors(seed):
        is_optional = isinstance(outer, ast.If | ast.IfExp) and is_about_seed(outer.test)
        if not has_run and (is_optional or isinstance(outer, Loop)) and _variables(seed):
            return False  # the seed may be None, or belong to one epoch
    for name in _variables(seed):
        root, *attributes = prefixes(name)
        scope = scope_of(file, root, statement)
        if scope is not scope_of(file, root, place.statement) or not is_assigned(file, root, place):
            return False
        if isinstance(scope, Function) and _defaults_to_none(scope, root) and not has_run:
            return False
        set_here = {bound for node in statements_in(scope) for bound in bound_by(node)}.intersection(attributes)
        if not has_run and not all(is_assigned(file, attribute, place) for attribute in set_here):
            return False
    return True


def _varies(file: SourceFile, name: str, seen: Collection[str] = ()) -> bool:
    """Whether the file assigns a variable from a call, such as of the clock, directly or through other variables."""
    for node in file.nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value and name in bound_by(node):
            calls = [called_name(file, call) for call in ast.walk(node.value) if isinstance(call, ast.Call)]
            others = set() if calls else set(_variables(node.value)) - {name, *seen}
            if not SAME_IN_EVERY_RUN.issuperset(calls) or any(_varies(file, other, {name, *seen}) for other in others):
                return True
    return False


def _seed_option(file: SourceFile) -> str | None:
    """The attribute for argparse's seed option, if that is always a number."""
    for call in file.nodes:
        if isinstance(call, ast.Call) and called_name(file, call) == "add_argument":
            given = {item.arg: ast.unparse(item.value) for item in call.keywords}
            flags = [str(arg.value) for arg in call.args if isinstance(arg, ast.Constant)]
            long = next((flag for flag in flags if flag.startswith("--")), "")
            name = given.get("dest", long[2:].replace("-", "_")).strip("'")
            default = given.get("default", "None")
            has_value = given.get("required") == "True" or (default != "None" and re.fullmatch(r"[\w.]+", default))
            if SEED_OPTION.fullmatch(name) and given.get("type") == "int" and has_value:
                return name
    return None


def _parsed_arguments(file: SourceFile, scope: ast.AST) -> Iterator[str]:
    """Yield the names in a scope that hold argparse's result: assigned from it, or passed to this function."""
    for node in statements_in(scope):
        if isinstance(node, ast.Assign) and _parses_arguments(file, node.value):
            target = node.targets[0]
            if isinstance(target := target.elts[0] if isinstance(target, ast.Tuple) else target, ast.Name):
                yield target.id
    if isinstance(scope, Function):
        calls = [node for node in file.nodes if isinstance(node, ast.Call) and dotted(node.func) == scope.name]
        parsed = {
            dotted(node.targets[0])
            for node in file.nodes
            if isinstance(node, ast.Assign) and _parses_arguments(file, node.value)
        } - {""}
        for index, name in enumerate(parameters(scope)):
            passed = [call.args[index] for call in calls if index < len(call.args)]
            if calls and sum(_parses_arguments(file, arg) or dotted(arg) in parsed for arg in passed) == len(calls):
                yield name


def _parses_arguments(file: SourceFile, node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and bool(PARSES_ARGUMENTS.fullmatch(called_name(file, node)))
