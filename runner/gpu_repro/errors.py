"""Errors that reach the user as a cause and a next step, never as a traceback, and advice on misspelt words."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Something that the user can put right. The command exits with 2."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(f"{cause}\n{advice}" if advice else cause)
        self.cause = cause
        self.advice = advice


class NotStored(UserError):
    """A stored check cannot be judged again, because its runs are not those that the checks ask for."""


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is most likely a misspelling of, if any is close."""
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower().replace("-", "_"), by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return advice for an unknown word: the closest known one, or else all of them."""
    names = list(known)
    match = closest(word, names)
    return f"Did you mean '{match}'?" if match else f"Choose from: {', '.join(names)}."


class Unreadable(Exception):
    """A file or a value cannot be read. The message says why, in words that follow its name."""


class Unfinished(Exception):
    """Follow-up runs were not carried out. The message says why. A check then reports what it has."""


class BudgetSpent(Unfinished):
    def __init__(self) -> None:
        super().__init__("the `budget` for follow-up runs is spent")
