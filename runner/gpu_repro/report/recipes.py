"""Which recipe to show, and where."""

from gpu_repro.model.enums import Agreement, Mode, Verdict
from gpu_repro.model.report import CaseReport, Recipe, Report
from gpu_repro.report import wording

EXEC = "`gpu-repro exec -- COMMAND` holds it with no edit, from recipe.json in the results."


def _needed(case: CaseReport) -> Recipe | None:
    written = case.modes.get(Mode.AS_WRITTEN)
    return None if written and written.agreement == Agreement.BITWISE else case.recipe


def shared(report: Report) -> Recipe | None:
    """The recipe to show once, if all cases that need one need the same."""
    recipes = [recipe for case in report.cases if (recipe := _needed(case))]
    is_one = len({(recipe.mode, recipe.exports, recipe.lines) for recipe in recipes}) == 1
    return min(recipes, key=lambda recipe: recipe.confirmed_by) if is_one else None


def reach(report: Report) -> str:
    """To follow the shared recipe's heading, if some cases did not confirm it."""
    count = sum(case.recipe is not None for case in report.cases)
    return f" in {count} of the {len(report.cases)} cases" if count < len(report.cases) else ""


def own(report: Report, case: CaseReport) -> Recipe | None:
    """The recipe to show with one case of several."""
    return _needed(case) if case.recipe and not shared(report) else None


def heading(recipe: Recipe) -> str:
    return f"{wording.mode_name(recipe.mode)} mode, confirmed by {recipe.confirmed_by} identical runs"


def to_paste(recipe: Recipe) -> list[tuple[str, tuple[str, ...], str]]:
    """Where each group of lines goes, the lines, and their language."""
    groups = [("Before Python starts", recipe.exports, "sh"), ("At the top of the script", recipe.lines, "python")]
    return [group for group in groups if group[1]]


def has_recipe_file(report: Report) -> bool:
    """The file speaks for all cases, which a shard has not seen."""
    is_whole = report.verdict == Verdict.PASS and not report.shard and bool(report.cases and report.seeds)
    return is_whole and all(case.recipe for case in report.cases)


def how_to_hold(report: Report) -> str:
    return EXEC if has_recipe_file(report) and any(map(_needed, report.cases)) else ""
