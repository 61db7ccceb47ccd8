"""The switches that each mode sets."""

from collections.abc import Mapping

from gpu_repro.model.enums import Mode
from gpu_repro.probe.protocol.settings import (
    BENCHMARK,
    CUBLAS,
    CUBLAS_VALUES,
    CUDNN_DETERMINISTIC,
    FILL,
    HASH_SEED,
    STRICT,
    Intervention,
)
from gpu_repro.spec.model import Spec

FLAGS = {STRICT: True, BENCHMARK: False, CUDNN_DETERMINISTIC: True}

# One order of reduction, whatever the message size and topology. NCCL's own choice is faster, and often repeats too.
NCCL_VARIABLES = {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}

VARIABLES = {
    HASH_SEED: "0",
    CUBLAS: CUBLAS_VALUES[0],  # torch before 2.10 refuses cuBLAS calls without it
    "TORCHINDUCTOR_DETERMINISTIC": "1",  # no autotuning that changes numerics
    **NCCL_VARIABLES,
    "FLASH_ATTENTION_DETERMINISTIC": "1",  # read by Transformers' wrapper
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",  # Transformer Engine
}


def intervention_for(mode: Mode, spec_env: Mapping[str, str]) -> Intervention:
    """Return a mode's flags and variables. The spec's `env` may choose among equally deterministic values."""
    if mode == Mode.AS_WRITTEN:
        return Intervention()
    own = {name: value for name, value in spec_env.items() if _is_deterministic_choice(name, value)}
    if mode == Mode.DETERMINISTIC:
        return Intervention(flags=dict(FLAGS), variables=VARIABLES | own)
    # Where the running torch needs the cuBLAS variable, the probe sets it.
    left_out = {CUBLAS, *(name for name in NCCL_VARIABLES if name not in own)}
    variables = {name: value for name, value in (VARIABLES | own).items() if name not in left_out}
    return Intervention(flags=FLAGS | {FILL: False}, variables=variables)


def nccl_settings_missing_from(intervention: Intervention) -> dict[str, str]:
    return {name: value for name, value in NCCL_VARIABLES.items() if name not in intervention.variables}


def _is_deterministic_choice(name: str, value: str) -> bool:
    """Whether this value of one of our variables is as deterministic as our default."""
    if name == HASH_SEED:
        return value.isdecimal()
    if name == CUBLAS:
        return value in CUBLAS_VALUES
    return name in NCCL_VARIABLES


def with_replacements_of(spec: Spec, intervention: Intervention) -> Intervention:
    """A spec's `replacements` belongs to strict mode, in follow-up and timing runs too."""
    return intervention | Intervention(replacements=spec.replacements and STRICT in intervention.flags)
