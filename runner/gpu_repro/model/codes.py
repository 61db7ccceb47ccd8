"""Every finding's code, with the text that `gpu-repro explain` and docs/reference/findings.md show for it."""

from gpu_repro.probe.protocol import StrEnum


class Code(StrEnum):
    """A kind of finding. Each member is its code, what it means, how it is found, and what to do."""

    meaning: str
    method: str
    remedy: str

    def __new__(cls, code: str, meaning: str, method: str, remedy: str) -> "Code":
        member = str.__new__(cls, code)
        member._value_ = code
        member.meaning, member.method, member.remedy = meaning, method, remedy
        return member

    def paragraphs(self) -> tuple[str, ...]:
        """Return the three paragraphs that explain this finding."""
        return self.meaning, f"How it is found: {self.method}", f"What to do: {self.remedy}"

    UNSEEDED_RNG = (
        "unseeded-rng",
        "An RNG whose state differs between runs affects the model. The line is the first use of "
        "a global RNG, the creation of a private one, or the call that seeds it with a varying value.",
        "By ablation: all suspected RNGs are seeded from outside, so that the runs agree, and then released one at "
        "a time. An RNG that changes nothing, such as one that names the run, is not reported.",
        "Seed it before its first use. Global seeds do not reach an RNG made by `default_rng()` or "
        "`Random()`, and a spawned process or another rank does not inherit them.",
    )
    HASH_ORDER = (
        "hash-order",
        "The result depends on `PYTHONHASHSEED`: the script iterates over a set of strings, or uses `hash()` of one.",
        "A reproducible run is repeated with another hash seed and nothing else changed. To find the "
        "line, `sorted()` is put around one set after another, in the run's own copy of the code.",
        "Sort the set before using it, or export `PYTHONHASHSEED=0` before Python starts.",
    )
    DATA_ORDER = (
        "data-order",
        "The same batches arrive in another order.",
        "`in_order=False`, `imap_unordered` and `as_completed` are tried in order. For other sources, the batches "
        "of two runs are compared without regard to order.",
        "Take results in the order in which they were asked for: `in_order=True`, `imap` for "
        "`imap_unordered`, `map` for `as_completed`.",
    )
    LISTING_ORDER = (
        "listing-order",
        "The result depends on the order in which a directory is listed. That order is stable on one disk "
        "and different on the next, so this is always a warning.",
        "A script that lists a directory is run again with the listings in reverse order.",
        "Put `sorted()` around `os.listdir`, `glob` and `iterdir`. With `os.walk`, sort both lists in place.",
    )
    OUTSIDE_FILE = (
        "outside-file",
        "A run read a file outside the project that an earlier run of the same check had written. A cache "
        "like that can hide unseeded preprocessing: the runs agree here, and not on another machine. A warning, "
        "or an error if the file was saved during training and the later run resumed from it.",
        "The time of writing is checked on each file that Python opens for reading, or that it looks for and C code "
        "then holds open. Downloads and libraries' caches of compiled code are left out.",
        "Keep the file at a relative path or under `{out}`, where each run has its own, and check again.",
    )
    CACHE_DEPENDENT = (
        "cache-dependent",
        "A run that finds a file made before the first step differs from the run that made it. Usually, filling the "
        "cache draws random numbers, and a run that skips this gets other ones later. An error if the runs shared "
        "the file. A warning if it lies in the project, where each run has its own copy.",
        "The first run is compared with one that finds its files. Two runs that start alike must agree, "
        "which can take one more run.",
        "Seed again after the cache is filled or loaded, and give both paths the same data. Or fill it in `setup`.",
    )
    UNINITIALIZED_MEMORY = (
        "uninitialized-memory",
        "Memory is read before it is written. Deterministic mode fills new memory with NaN, which often "
        "shows as `non-finite` too.",
        "Memory from `torch.empty`, `numpy.empty` and the like is filled with zeros, and then with another "
        "value, one line at a time.",
        "Initialise the tensor, or create it with `zeros`.",
    )
    NONDETERMINISTIC_OP = (
        "nondeterministic-op",
        "An op, a Triton kernel or a compiled region gives different outputs on equal inputs, usually "
        "because it adds with atomics. For a backward op, the line is the forward line that created it.",
        "Ops and kernels are run twice on equal inputs, and every bit of the outputs is compared.",
        "Call `torch.use_deterministic_algorithms(True)`. If it differs even then, compute it another way: "
        "PyTorch's flag does not reach custom kernels, and misses a few ops of its own.",
    )
    NO_DETERMINISTIC_KERNEL = (
        "no-deterministic-kernel",
        "Strict mode refuses the op, because PyTorch has no deterministic version of it.",
        "One more run keeps strict mode on but lets each refused op through, so that all of them are listed. "
        "Each is run twice to see whether it really differs.",
        "Use another op, or run this one on the CPU. If it cannot affect the result, list it under `allow`: "
        "it then runs natively while everything else stays strict.",
    )
    AUTOTUNING = (
        "autotuning",
        "Kernels are chosen by timing, and the choice changed the result.",
        "The runs are repeated with the choice fixed, and compared with runs in which it is free.",
        "Set `torch.backends.cudnn.benchmark = False`, or give the Triton kernel a single configuration.",
    )
    FLAG_OVERRIDDEN = (
        "flag-overridden",
        "The script turns off a determinism switch. Deterministic mode enforced the switch anyway, so that "
        "mode's result is not what the script gives by itself.",
        "Calls that set a switch are recorded with their line.",
        "Change or remove that line. `warn_only=True` counts, because it leaves attention nondeterministic.",
    )
    ENV_SET_LATE = (
        "env-set-late",
        "The script sets a variable after it was read: `PYTHONHASHSEED` once Python runs, or "
        "`CUBLAS_WORKSPACE_CONFIG` once CUDA does. It is only a note unless the result depends on it.",
        "Writes to `os.environ` are recorded with their line.",
        "Export the variable before the process starts.",
    )
    SEED_IGNORED = (
        "seed-ignored",
        "Two declared seeds give the same run, so a spread over seeds would mean nothing. An error; "
        "a warning if only the loss is the same.",
        "Runs with different seeds are compared bit by bit. The line is the last call that sets the same seed in both.",
        "Pass `{seed}` to the script and remove fixed seeds, or set `seeding: override` in the spec.",
    )
    NON_FINITE = (
        "non-finite",
        "Trained parameters became NaN or infinite. Runs that break down in the same way agree, and prove "
        "nothing, so this is an error. Buffers, and parameters that start with an infinite mask, may be infinite.",
        "The fingerprint of each parameter says whether all its values are finite.",
        "Lower the learning rate, or look for a division by zero or for memory that is never initialised.",
    )
    EARLY_METRIC = (
        "early-metric",
        "A metric was written only before the first update, so it says nothing about training and cannot "
        "support a tolerance.",
        "Each metric carries the step at which it was written.",
        "Evaluate after training too, or raise `steps` past the first evaluation.",
    )
    UNEXPLAINED = (
        "unexplained",
        "The runs diverge, and no cause was confirmed. The source is one that we cannot observe, such as a C++ "
        "extension, another array library, the clock or a thread.",
        "Two runs fingerprint the inputs and outputs of every op in the step where they diverge. The finding "
        "names the first tensor that differs, and the lines between which it came to differ.",
        "Look at what runs between those two lines.",
    )
    OUTPUT_DIFFERS = (
        "output-differs",
        "A printed result differs between runs, and nothing that we compare does. The script computes it where we "
        "cannot see, such as from a random sample of its predictions. A warning, because a label is only a guess.",
        "The logs of identical runs are searched for numbers that are labelled like a loss, an accuracy, a reward or "
        "another result. Timings, progress bars and the order of lines do not count, nor does a log that only goes "
        "further.",
        "Declare it under `metrics` with a `pattern`, so that it counts and its cause is looked for. If it is no "
        "result, name its label under `ignore`.",
    )
    COST_EXCEEDED = (
        "cost-exceeded",
        "The cheapest mode whose runs were identical costs more than `benchmark.max_cost`. An error only when the "
        "whole interval is above the limit; a warning when the cost could not be measured.",
        "Its step time is compared with that of the script as written.",
        "See where the time goes with `gpu-repro check --switches`, or raise the limit.",
    )
    BASE_DIFFERS = (
        "base-differs",
        "The runs differ from those of the base commit, and the spec's `against.require` does not permit that.",
        "The base runs in deterministic mode on the same GPU. Weights, losses, metrics and output files are compared.",
        "If the change is meant to move the numbers, leave out `--against` for it.",
    )
    BASE_SLOWER = (
        "base-slower",
        "A step is slower than at the base commit by more than `against.max_cost`. An error only when the whole "
        "interval is above the limit; a warning when it could not be measured.",
        "Both commits run as written, one after the other on one GPU.",
        "Speed the step up, or raise `against.max_cost`.",
    )
    THROTTLED = (
        "throttled",
        "The modes ran at SM clocks more than 5% apart, or the GPU was throttled for heat or power supply. "
        "Part of the cost may then be due to the GPU.",
        "NVML's clock and throttle reasons are sampled during the timed steps. The power cap alone does not count, "
        "as busy GPUs normally reach it.",
        "Read the cost as specific to this GPU, with its power limit and cooling.",
    )
    GPU_SHARED = (
        "gpu-shared",
        "Another process used the GPU, so the steps may have been slower and noisier than they are alone.",
        "The GPU's activity is read just before each timing run's steps, while all our runs are idle.",
        "Give the check a GPU of its own with `--gpus`.",
    )
    LOW_SM_ACTIVITY = (
        "low-sm-activity",
        "The GPU waits for data, or it shows a high utilisation while most of its SMs are idle. The cost will "
        "change once the GPU has more to do.",
        "A step spends 30% or more in the DataLoader while utilisation is under 80%; or utilisation is 80% or more "
        "while SM activity is under 30%, or 25% or more while SM activity is under a tenth of it. Utilisation only "
        "says that some kernel was running.",
        "Use more loader workers, or a larger batch.",
    )
    PREDICTABLE_DATA = (
        "predictable-data",
        "The model's inputs are zeros or constants. They draw less power, so the GPU clocks higher than on real data.",
        "In the first three batches, every input with two or more dimensions holds one value throughout.",
        "Time it on real or random data.",
    )
    TENSOR_CORES_IDLE = (
        "tensor-cores-idle",
        "The script asks for half precision, and the tensor cores sat idle, so it gains little from it.",
        "Autocast, the parameters or the backward graph show float16 or bfloat16, and tensor activity is under 2% "
        "of SM activity.",
        "See whether the large matrix multiplications run under autocast, with sizes that are multiples of 8.",
    )
    ARCH_MISSING = (
        "arch-missing",
        "This torch has no kernels for the GPU's compute capability, so the driver compiles older code for it.",
        "The GPU's compute capability is looked up in `torch.cuda.get_arch_list()`.",
        "Install a torch that was built for this GPU.",
    )


CODES = {str(code): code for code in Code}
# These mean that the result cannot be trusted, so the spec's `allow` may not name them.
NEVER_ALLOWED = (Code.NON_FINITE, Code.UNEXPLAINED)
# These are faults of the script, which a tolerance would only hide.
SCRIPT_FAULTS = (
    Code.UNSEEDED_RNG,
    Code.HASH_ORDER,
    Code.DATA_ORDER,
    Code.UNINITIALIZED_MEMORY,
    Code.NON_FINITE,
    Code.SEED_IGNORED,
    Code.CACHE_DEPENDENT,
)
