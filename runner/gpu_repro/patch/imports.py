"""Find where a file's leading imports end, and add lines that use the file's own names for modules."""

import ast
import re
import sys
from collections.abc import Iterable, Sequence

from gpu_repro.patch.names import (
    Definition,
    Import,
    Loop,
    bound_by,
    dotted,
    earlier_statements,
    full_name,
    imported_names,
    is_main_guard,
    parameters,
    scope_of,
    statements_in,
)
from gpu_repro.patch.replacements import Kind, Place, Replacement, add_line
from gpu_repro.patch.source_file import CannotEdit, SourceFile, last_line

# Calls into these are often made between imports, and neither draw a random number nor run a model.
SETUP_MODULES = (sys.stdlib_module_names - {"random"}) | {"dotenv", "matplotlib", "pyrootutils", "rootutils"}
SETUP_FUNCTIONS = {"get_ipython", "int", "print", "str"}
IMPORT_SETTINGS = ("os.environ", "sys.path")  # what is imported after these may depend on them
USUAL_NAMES = {"numpy": "np", "tensorflow": "tf"}


def after_imports(file: SourceFile, before: int | None = None) -> Place:
    """The place after a file's docstring and leading imports, but not beyond the offset `before`."""
    if not file.tree.body:
        raise CannotEdit(f"{file.name} has no code")
    place = Place(file.tree.body[0], after=False)
    for index, statement in enumerate(file.tree.body):
        if not _is_setup(file, statement) or (before is not None and file.end(statement) > before):
            break
        is_docstring = index == 0 and ast.get_docstring(file.tree) is not None
        nodes = ast.walk(statement)
        if is_docstring or any(isinstance(node, Import) or full_name(file, node) in IMPORT_SETTINGS for node in nodes):
            place = Place(statement, after=True)
    return place


def _is_setup(file: SourceFile, statement: ast.stmt) -> bool:
    for node in ast.walk(statement):
        if isinstance(node, Definition | Loop) or is_main_guard(node):
            return False
        if isinstance(node, ast.Call) and (name := dotted(node.func)):
            module = full_name(file, node.func).partition(".")[0]
            if module not in SETUP_MODULES and name not in SETUP_FUNCTIONS:
                return False
    return True


def add_code(file: SourceFile, place: Place, lines: Sequence[str], modules: Iterable[str]) -> list[Replacement]:
    """Add lines that name `modules` in full, such as `numpy.random.seed(0)`, and the imports that are missing."""
    offset = file.end(place.statement) if place.after else file.begin(place.statement)
    top = after_imports(file, before=offset)
    added: list[Replacement] = []
    wanted = list(modules)
    for root in dict.fromkeys(module.partition(".")[0] for module in wanted):
        name = _imported_as(file, root, place)
        missing = [module for module in wanted if module.startswith(f"{root}.") and not _has(file, module, place)]
        statements = [f"import {module}" for module in missing if _is_free(file, root, root, place)]
        if statements:
            name = root  # `import a.b` binds `a`
        elif name is None:
            choices = (USUAL_NAMES.get(root, root), root, f"{root}_module")
            name = next((choice for choice in choices if _is_free(file, choice, root, place)), f"_{root}_module")
            statements = [f"import {root}" + f" as {name}" * (name != root)]
        added += [add_line(file, top, statement, Kind.IMPORT) for statement in statements]
        usual = USUAL_NAMES.get(root, root)
        lines = [re.sub(rf"""(?<![\w."'])(?<!import )(?:{root}|{usual})(?=\.)""", name, line) for line in lines]
    if place == top and place.after and last_line(place.statement) < len(file.lines):
        added.append(add_line(file, place, "", Kind.BLANK))
    for line in lines:
        is_import = line.startswith("import ")
        added.append(add_line(file, top if is_import else place, line, Kind.IMPORT if is_import else Kind.CODE))
    return added


def _imported_as(file: SourceFile, module: str, place: Place) -> str | None:
    """The name under which a module has certainly been imported at this place."""
    for name in dict.fromkeys(name for node in file.imports for name in imported_names(node)):
        earlier = earlier_statements(file, place, scope_of(file, name, place.statement))
        if any(imported_names(node).get(name) == module for node in earlier) and _only_means(file, name, module, place):
            return name
    return None


def _has(file: SourceFile, module: str, place: Place) -> bool:
    imports = (node for node in earlier_statements(file, place, file.tree) if isinstance(node, ast.Import))
    return any(alias.name == module for node in imports for alias in node.names)


def _is_free(file: SourceFile, name: str, module: str, place: Place) -> bool:
    """Whether an import at the top may bind this name, and the place would see it."""
    if any(alias.name == "*" for node in file.imports for alias in node.names) and name == "random":
        return False  # `from numpy import *` and `from random import *` both bind it
    return scope_of(file, name, place.statement) is file.tree and _only_means(file, name, module, place)


def _only_means(file: SourceFile, name: str, module: str, place: Place) -> bool:
    scope = scope_of(file, name, place.statement)
    bindings = (node for node in statements_in(scope) if name in bound_by(node))
    return name not in parameters(scope) and all(imported_names(node).get(name) == module for node in bindings)
