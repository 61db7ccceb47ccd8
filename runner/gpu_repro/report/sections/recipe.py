"""The recipe: the lines to paste that make the runs identical at the lowest cost."""

import re
from collections.abc import Iterable, Iterator

from gpu_repro.model.enums import Agreement, Mode, Verdict
from gpu_repro.model.finding import Language
from gpu_repro.model.report import CaseReport, Recipe, Report
from gpu_repro.report.blocks import Block, Callout, Code, Paragraph
from gpu_repro.report.diff_lines import changed_lines
from gpu_repro.report.formatting import spaced

EXEC_ADVICE = "`gpu-repro exec -- COMMAND` applies it with no edit, from recipe.json in the results."


def of_report(report: Report) -> Iterator[Block]:
    """Yield the recipe that all cases share, and how to apply it from recipe.json."""
    is_needed = any(_needed_recipe(case) for case in report.cases)
    advice = EXEC_ADVICE if is_needed and has_recipe_file(report) else ""
    if recipe := _shared_recipe(report):
        count = sum(case.recipe is not None for case in report.cases)
        where = f" in {count} of the {len(report.cases)} cases" if count < len(report.cases) else ""
        yield _callout(recipe, report.cases, where, advice)
    elif advice:
        yield Callout("recipe", advice)


def of_case(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield a case's recipe, unless it was shown for the whole matrix."""
    if len(report.cases) == 1:
        yield from of_report(report)
    elif recipe := own_recipe(report, case):
        yield _callout(recipe, [case])


def own_recipe(report: Report, case: CaseReport) -> Recipe | None:
    """Return the recipe that this case needs, if the cases do not all share one."""
    recipe = _needed_recipe(case)
    return recipe if recipe and not _shared_recipe(report) else None


def has_recipe_file(report: Report) -> bool:
    """Whether this check writes recipe.json. The file speaks for all cases, which a shard has not seen."""
    is_whole_pass = report.verdict == Verdict.PASS and not report.shard and bool(report.cases and report.seeds)
    return is_whole_pass and all(case.recipe for case in report.cases)


def _needed_recipe(case: CaseReport) -> Recipe | None:
    """Return a case's recipe, unless its runs are identical as written."""
    as_written = case.modes.get(Mode.AS_WRITTEN)
    return None if as_written and as_written.agreement == Agreement.BITWISE else case.recipe


def _shared_recipe(report: Report) -> Recipe | None:
    """Return the recipe with the fewest confirming runs, if all cases that need one need the same lines."""
    recipes = [recipe for recipe in map(_needed_recipe, report.cases) if recipe]
    distinct = {(recipe.mode, recipe.exports, recipe.lines) for recipe in recipes}
    return min(recipes, key=lambda recipe: recipe.confirmed_by) if len(distinct) == 1 else None


def _not_in_patch(recipe: Recipe, cases: Iterable[CaseReport]) -> list[str]:
    """Return the recipe's lines that the patches of these cases do not show. Imports alone are of no use."""
    diffs = {case.patch.diff for case in cases if case.patch}
    added = {_switch(line.text) for diff in diffs for line in changed_lines(diff) if line.sign == "+"}
    shown = [line for line in recipe.lines if _switch(line) in added and not line.startswith("import ")]
    rest = [line for line in recipe.lines if line not in shown]
    return [] if shown and all(line.startswith("import ") for line in rest) else rest


def _switch(line: str) -> str:
    """A line without what the user's file may spell otherwise: the module's name, spaces, quotes and a comment."""
    return re.sub(r"^\s*[\w.]*\.|\s+#.*|[\s'\"]", "", line)


def _callout(recipe: Recipe, cases: Iterable[CaseReport], where: str = "", advice: str = "") -> Callout:
    """Show a recipe's lines, each group under the place where it goes."""
    blocks: list[Block] = []
    if recipe.exports:
        blocks += [Paragraph(["Before Python starts:"]), Code("\n".join(recipe.exports), Language.SHELL)]
    if lines := _not_in_patch(recipe, cases):
        besides = ", besides the lines of the fix" if len(lines) < len(recipe.lines) else ""
        blocks += [Paragraph([f"At the top of the script{besides}:"]), Code("\n".join(lines), Language.PYTHON)]
    elif recipe.lines:
        blocks.append(Paragraph(["Its lines for the script are in the fix above."]))
    message = f"{spaced(recipe.mode)} mode, confirmed by {recipe.confirmed_by} identical runs{where}"
    return Callout("recipe", message, [*blocks, Paragraph([advice])])
