"""The questions that we ask about a case. To add one, subclass `interface.Check` in a new module and list it here."""

# They run in this order, and none reads another's outcome.
CHECKS = (
    "repeatability:Repeatability",
    "each_test:EachTest",
    "cost.check:CostOfDeterminism",
    "diagnosis:Causes",
    "seeds:Seeds",
    "ranks:Ranks",
    "must_agree:CasesAgree",
    "against:AgainstBase",
    "resume.check:Resume",  # after the base has run, as it also resumes that one's checkpoint
    "environment:RightEnvironment",  # last, so that it sees every run
)
