"""`varying-value`: the first of the user's lines whose value differs between runs, from an unknown source."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_repro.compare.line_values import Origin
from gpu_repro.diagnose.rule import Cause, Divergence, Rule
from gpu_repro.model.codes import Code
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.util.text import some

SORT_IT = "Sort it by a key that is unique, or ask the library to keep the order."


def finding_at(rule: Rule, divergence: Divergence, origin: Origin, message: str, fix: Fix | None = None) -> Finding:
    """Build a rule's finding for the first line that varies, with the way that its value takes."""
    sites = list(dict.fromkeys(str(line.site) for line in origin.path if line.site != origin.line.site))
    way = f" It goes on through {some(sites)}." if sites else ""
    if not any(line.uses_model for line in origin.path):
        way += " We could not follow it to a result, so it is only the likeliest line."
    evidence = f"Its inputs are the same in both runs.{way} The runs diverge {divergence.first.where()}."
    return replace(rule.finding(message, fix, None, evidence).at(origin.line.site), library=origin.line.called)


def recognise(divergence: Divergence, origin: Origin) -> Iterator[Cause]:
    """A line that runs the model is left to the op tracers, which can say more."""
    if origin.line.uses_model and divergence.may_be_an_op:
        return
    if origin.line.is_branch:
        finding = finding_at(RULE, divergence, origin, "this condition comes out differently from run to run")
    elif origin.reordered:
        finding = finding_at(RULE, divergence, origin, "this line gives the same values in another order", Fix(SORT_IT))
    else:
        finding = finding_at(RULE, divergence, origin, "this line gives another value in each run")
    if name := divergence.first.ignorable_as:
        finding = replace(finding, fix=Fix.ignore(f"{RULE.remedy} If {name} is no result, add this to the spec:", name))
    yield Cause(finding, survives_strict=divergence.is_strict)


RULE = Rule(
    Code.VARYING_VALUE,
    "The first of your lines that makes another value in each run, from equal inputs, and whose value reaches the "
    "model. The source is none that we know, such as an RNG inside C or Rust code, or a parallel query.",
    "Two runs fingerprint what each of your statements reads and assigns, with all known sources controlled. It is "
    "observed, and not confirmed by an experiment.",
    "Look for a seed, a thread count or an ordering option on what this line calls.",
    recognise=recognise,
)
