"""One module for each finding about the script: its text, how it is detected, its experiment and its fix."""

import importlib

from gpu_repro.diagnose.rule import Rule

# Within an area they look in this order, and their suspects are released in this order.
MODULES = (
    "stream_race",
    "nondeterministic_op",
    "autotuning",
    "shared_generator",
    "unseeded_rng",
    "hash_order",
    "data_order",
    "listing_order",
    "clock_dependent",
    "uninitialized_memory",
    "varying_value",
    "unexplained",
    "refused_op",
    "overridden_switch",
    "late_variable",
    "seed_ignored",
    "cache_dependent",
    "outside_file",
    "non_finite",
    "early_metric",
    "output_differs",
)


def all_rules() -> list[Rule]:
    return [importlib.import_module(f"{__name__}.{name}").RULE for name in MODULES]
