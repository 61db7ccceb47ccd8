"""The questions that we ask about a case. To add one, subclass `interface.Check` in a new module and list it here."""

# They run in this order, and none reads another's outcome.
CHECKS = (
    "repeatability:Repeatability",
    "each_test:EachTest",
    "cost.check:CostOfDeterminism",
    "diagnosis:Causes",
    "seeds:Seeds",
    "against:AgainstBase",
    "environment:RightEnvironment",  # last, so that it sees every run
)
