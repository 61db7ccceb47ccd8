"""Times the replacements beside the native ops. Needs a GPU and torchvision."""

import argparse
import contextlib
import importlib
import math
import statistics
import time
from functools import partial

import torch
import torch.nn.functional as F

from gpu_repro.replacements import install

MODES = ("native", "replaced", "replaced, no fill")
TURN_MS = 10  # a turn has as many calls as fit, and at most 30
IMAGES, VOLUMES, ROWS = (16, 32, 64, 64), (4, 8, 24, 24, 24), 200_000
FEW = 16  # places that those rows are added to, as for the types of a graph's edges


def normal(*shape):
    return torch.randn(shape, device="cuda")


def learnt(*shape):
    """Return an input whose gradient is part of the case."""
    return normal(*shape).requires_grad_()


def integers(limit, *shape):
    return torch.randint(limit, shape, device="cuda")


def scatter_product(index, source):
    return source.new_ones(1000, 64).scatter_reduce_(0, index[:, None].expand(-1, 64), source, "prod")


def index_mean(index, source):
    return source.new_ones(1000, 64).index_reduce_(0, index, source, "mean")


def index_sum(index, source):
    return source.new_zeros(FEW, 64).index_add_(0, index, source)


def scatter_sum(index, source):
    return source.new_zeros(FEW, 64).scatter_add_(0, index[:, None].expand(-1, 64), source)


def ctc(logits, targets):
    return F.ctc_loss(logits.log_softmax(2), targets, [400] * 32, [60] * 32)


def sparse_matrix():
    return torch.sparse_coo_tensor(integers(2000, 2, 400_000), normal(400_000), check_invariants=True).coalesce()


def resize(shape, **options):
    return lambda: (partial(F.interpolate, **options), learnt(*shape))


def vision(name):
    return getattr(importlib.import_module("torchvision.ops"), name)


def over_boxes(name, channels, bins, **options):
    """Pool 1,024 boxes of up to half the image's side. With 8 bins, float64 rounds their edges to the same pixels."""

    def case():
        low = normal(1024, 2).uniform_(0, 100)
        boxes = torch.cat([integers(2, 1024, 1), low, low + normal(1024, 2).uniform_(4, 100)], 1)
        return partial(vision(name), **options), learnt(2, channels, 200, 200), boxes, bins

    return case


def deformable():
    offsets = normal(16, 18, 62, 62).mul(256).round() / 256  # gives the same pixels in float64
    return vision("deform_conv2d"), learnt(*IMAGES), offsets.requires_grad_(), learnt(32, 32, 3, 3)


def fractional():
    samples = normal(*IMAGES[:2], 2).uniform_().mul(8).floor() / 8  # gives the same windows in float64
    return (lambda image, at: F.fractional_max_pool2d(image, 3, 40, _random_samples=at)), learnt(*IMAGES), samples


def unpooling():
    pooled, indices = F.max_pool2d(normal(*IMAGES), 2, return_indices=True)
    return F.max_unpool2d, pooled.requires_grad_(), indices, 2


# Each gives a function and its inputs.
CASES = {
    "resize, linear": resize((16, 32, 4096), scale_factor=2, mode="linear"),
    "resize, bilinear": resize(IMAGES, scale_factor=2, mode="bilinear"),
    "resize, bicubic": resize(IMAGES, scale_factor=2, mode="bicubic"),
    "resize, trilinear": resize(VOLUMES, scale_factor=2, mode="trilinear"),
    "resize, antialiased": resize(IMAGES, size=40, mode="bilinear", antialias=True),
    "adaptive_avg_pool2d to 7": lambda: (F.adaptive_avg_pool2d, learnt(*IMAGES), 7),
    "adaptive_avg_pool2d to 8": lambda: (F.adaptive_avg_pool2d, learnt(*IMAGES), 8),
    "adaptive_max_pool2d": lambda: (F.adaptive_max_pool2d, learnt(*IMAGES), 7),
    "avg_pool3d": lambda: (F.avg_pool3d, learnt(*VOLUMES), 3, 1),
    "max_pool3d": lambda: (F.max_pool3d, learnt(*VOLUMES), 3, 1),
    "cross_entropy over images": lambda: (F.cross_entropy, learnt(*IMAGES), integers(32, 16, 64, 64)),
    "ctc_loss": lambda: (ctc, learnt(400, 32, 28), 1 + integers(27, 32, 60)),
    "grid_sample": lambda: (
        partial(F.grid_sample, align_corners=False),
        learnt(*IMAGES),
        normal(16, 64, 64, 2).uniform_(-1, 1),
    ),
    "embedding_bag, max": lambda: (partial(F.embedding_bag, mode="max"), integers(1000, 10_000, 20), learnt(1000, 64)),
    "bincount, weighted": lambda: (torch.bincount, integers(1000, ROWS), normal(ROWS)),
    "histc": lambda: (torch.histc, normal(ROWS), 50),
    "median with indices": lambda: (torch.median, normal(1000, 500).round(), 1),
    "index_reduce, mean": lambda: (index_mean, integers(1000, ROWS), normal(ROWS, 64)),
    "scatter_reduce, prod": lambda: (scatter_product, integers(1000, ROWS), 1 + normal(ROWS, 64) / 100),
    "sparse mm": lambda: (torch.sparse.mm, sparse_matrix(), normal(2000, 64)),
    "roi_align": over_boxes("roi_align", 256, 7, sampling_ratio=2),
    "roi_pool": over_boxes("roi_pool", 256, 8),
    "ps_roi_align": over_boxes("ps_roi_align", 490, 7, sampling_ratio=2),
    "ps_roi_pool": over_boxes("ps_roi_pool", 512, 8),
    "deform_conv2d": deformable,
    "reflection pad, 1-d": lambda: (F.pad, learnt(16, 32, 16_000), (256, 256), "reflect"),
    "reflection pad, 3-d": lambda: (F.pad, learnt(*VOLUMES), (2,) * 6, "reflect"),
    "max_unpool2d": unpooling,
    "fractional_max_pool2d": fractional,
    "index_add": lambda: (index_sum, integers(FEW, ROWS), normal(ROWS, 64)),
    "scatter_add": lambda: (scatter_sum, integers(FEW, ROWS), normal(ROWS, 64)),
    "indexing": lambda: (torch.Tensor.__getitem__, learnt(FEW, 64), integers(FEW, ROWS)),
    "embedding": lambda: (F.embedding, integers(FEW, ROWS), learnt(FEW, 64)),
}


def prepare(name, exact=False):
    """Return a call that gives the case's outputs and gradients; in float64, on the same values, if `exact`."""
    torch.manual_seed(0)
    function, *inputs = CASES[name]()
    if exact:
        inputs = [one.double() if torch.is_tensor(one) and one.is_floating_point() else one for one in inputs]
    leaves = [one for one in inputs if torch.is_tensor(one) and one.requires_grad]
    output = function(*inputs)
    grad = torch.randn(output.shape, device="cuda").to(output.dtype) if leaves else None

    def call():
        output = function(*inputs)
        if leaves:
            return output, *torch.autograd.grad(output, leaves, grad)
        return output if isinstance(output, tuple) else (output,)

    return call


@contextlib.contextmanager
def mode(name):
    """Set strict mode, the NaN fill and the replacements during the block, as the mode's name says."""
    torch.use_deterministic_algorithms(name != "native")
    torch.utils.deterministic.fill_uninitialized_memory = name != "replaced, no fill"
    try:
        with install() if name.startswith("replaced") else contextlib.nullcontext():
            yield
    finally:
        torch.use_deterministic_algorithms(False)
        torch.utils.deterministic.fill_uninitialized_memory = True


def mean_milliseconds(call, calls):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / calls


def milliseconds(call, modes, turns):
    """Return the median time of a call in each mode. The modes take turns, since the CPU's speed drifts."""
    times = {name: [] for name in modes}
    for _ in range(turns):
        for name in modes:
            with mode(name):
                call()  # warm up
                calls = min(math.ceil(TURN_MS / mean_milliseconds(call, 2)), 30)
                times[name].append(mean_milliseconds(call, calls))
    return [statistics.median(times[name]) for name in modes]


def gpu_microseconds(call, name, calls=10):
    """Return the time for which a call keeps the GPU busy. Unlike its wall time, this does not depend on the CPU."""
    with mode(name):
        call()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(calls):
                call()
            torch.cuda.synchronize()
    return sum(event.device_time_total for event in profile.key_averages()) / calls


def peak_bytes(call, name):
    """Return the most memory that a call takes, beyond its inputs."""
    with mode(name):
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        return torch.cuda.max_memory_allocated() - before


def strict_milliseconds(call):
    """Return the table's cell for PyTorch's own strict mode: a time, or "refused"."""
    try:
        return f"{milliseconds(call, ['strict'], turns=3)[0]:.3f}"
    except RuntimeError as error:
        if "deterministic implementation" not in str(error):
            raise
        return "refused"


def ops(names, turns):
    """Time these cases, and print a Markdown table."""
    calls = {name: prepare(name) for name in names}
    walls = {name: milliseconds(call, MODES, turns) for name, call in calls.items()}
    stricts = {name: strict_milliseconds(call) for name, call in calls.items()}
    print("| Op | Native, ms | Strict PyTorch, ms | Replaced, ms | Ratio | No fill | GPU time | Memory |")
    print("|---|---|---|---|---|---|---|---|")
    ratios = []
    for name, (native, replaced, unfilled) in walls.items():  # the profiler comes last, as it slows later launches
        used = [of(calls[name], "replaced") / of(calls[name], "native") for of in (gpu_microseconds, peak_bytes)]
        ratios.append((replaced / native, unfilled / native, *used))
        cells = [name, f"{native:.3f}", stricts[name], f"{replaced:.3f}", *(f"{ratio:.2f}" for ratio in ratios[-1])]
        print("|", " | ".join(cells), "|")
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print("| Geometric mean | | | |", " | ".join(f"{mean:.2f}" for mean in means), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these cases")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--one-thread", action="store_true", help="run backward passes on the calling thread")
    arguments = parser.parse_args()
    torch.autograd.set_multithreading_enabled(not arguments.one_thread)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    ops(arguments.names or CASES, arguments.turns)
