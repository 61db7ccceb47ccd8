"""Every private name of torch that the probe relies on, under a plain name. Look here first for a new torch release.

Unless its comment says otherwise, each name was seen on torch 2.4, 2.9, 2.11, 2.13 and 2.14.

Importing this module imports torch, which the probe must never do before the script does. So code that loads at
start-up imports it inside a callback of `after_import("torch")`. What is called at every step or op is bound to torch's
own function or to an `operator` getter, so that it costs no Python frame.

Five attributes of `nn.Module` stay where they are used: `_parameters`, `_buffers`, `_modules`, `_call_impl` and
`_compiled_call_impl`. The names that are part of torch's file format are in `checkpoints/`, which imports no torch.
"""

import importlib
import operator
import sys
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .patching import Function, around


class Missing:
    """Stands for a name that this torch lacks. It fails when used, so only a run that needs the name is lost."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise AttributeError(f"torch {torch.__version__} has no {self.path}")


def _find(path: str) -> Any:
    try:
        return operator.attrgetter(path.removeprefix("torch."))(torch)
    except AttributeError:
        return Missing(path)


# CUDA

# These two are missing from CPU builds. They were seen in a CUDA build of 2.14, and in the stubs of 2.4, 2.9 and 2.13.
# The current device's index, without the checks of `torch.cuda.current_device`.
current_gpu = _find("torch._C._cuda_getDevice")
# The handle of a device's current stream, without making a `Stream` object.
raw_stream = _find("torch._C._cuda_getCurrentRawStream")


def cuda_started() -> bool:
    """Whether CUDA has been initialised. Unlike `torch.cuda.is_initialized`, it stays true in a forked child."""
    return bool(getattr(torch.cuda, "_initialized", False))


# The sanitizer, which finds races between CUDA streams, and the callbacks that feed it. Seen on 2.11 and 2.13.
SANITIZER = "torch.cuda._sanitizer"
GPU_TRACE = "torch.cuda._gpu_trace"


def new_stream_waits() -> Any:
    """Return a new record, of the sanitizer's kind, of which streams have waited for which.

    Importing the sanitizer turns the callbacks on, and registers its own, which take a stack trace at each allocation.
    Those are removed again, unless the script has imported it.
    """
    imported = SANITIZER in sys.modules
    sanitizer = importlib.import_module(SANITIZER)
    for registry in () if imported else vars(sys.modules[GPU_TRACE]).values():
        getattr(registry, "callback_list", []).clear()
    return sanitizer.StreamSynchronizations()


def trace_gpu(**callbacks: Function) -> None:
    """Register callbacks by what they report, such as `event_record`. Call `new_stream_waits` first."""
    for name, callback in callbacks.items():
        getattr(sys.modules[GPU_TRACE], f"register_callback_for_{name}")(callback)


# Determinism switches. The setters are torch's own, which bypass our patches: those are made through this module, and
# so only after it has bound them.

# Strict mode. The public `use_deterministic_algorithms` would import the compiler.
set_strict = _find("torch._C._set_deterministic_algorithms")
# Whether strict mode fills new memory.
get_fill = _find("torch._C._get_deterministic_fill_uninitialized_memory")
set_fill = _find("torch._C._set_deterministic_fill_uninitialized_memory")
# What lies behind `torch.backends.cudnn.benchmark` and `.deterministic`.
get_cudnn_benchmark = _find("torch._C._get_cudnn_benchmark")
set_cudnn_benchmark = _find("torch._C._set_cudnn_benchmark")
get_cudnn_deterministic = _find("torch._C._get_cudnn_deterministic")
set_cudnn_deterministic = _find("torch._C._set_cudnn_deterministic")
# Whether matrix products and convolutions may use TF32.
get_cublas_tf32 = _find("torch._C._get_cublas_allow_tf32")
set_cublas_tf32 = _find("torch._C._set_cublas_allow_tf32")
get_cudnn_tf32 = _find("torch._C._get_cudnn_allow_tf32")
set_cudnn_tf32 = _find("torch._C._set_cudnn_allow_tf32")
# The newer precision setting of a backend's op, such as "tf32". Seen on 2.9, 2.13 and 2.14; None on 2.4.
get_fp32_precision = getattr(torch._C, "_get_fp32_precision_getter", None)


def patch_strict_setter(wrapper: Function) -> None:
    """Route every way in which a script can set strict mode through `wrapper`."""
    around(torch._C, "_set_deterministic_algorithms", wrapper)


def patch_cudnn_setter(name: str, wrapper: Function) -> None:
    """Route every way in which a script can set `torch.backends.cudnn.<name>` through `wrapper`."""
    patched = around(torch._C, f"_set_cudnn_{name}", wrapper)
    vars(type(torch.backends.cudnn))[name].setter = patched  # the property took its setter when torch was imported


# Modes and tracing

# Context managers that turn off `__torch_function__` and `__torch_dispatch__`.
DisableTorchFunction = _find("torch._C.DisableTorchFunction")
DisableTorchDispatch = _find("torch._C._DisableTorchDispatch")
# A context manager under which ops make no autograd nodes, and leave the version counters alone. Seen on 2.11 and 2.13.
BelowAutograd = _find("torch._C._AutoDispatchBelowADInplaceOrView")
# How many dispatch modes are active.
dispatch_mode_count = _find("torch._C._len_torch_dispatch_stack")
# The enum of torch's own dispatch modes, and the active mode of one such kind, or None.
DispatchModeKey = _find("torch._C._TorchDispatchModeKey")
get_dispatch_mode = _find("torch._C._get_dispatch_mode")
# The state of `torch.jit.trace`, or None outside it.
jit_tracing_state = _find("torch._C._get_tracing_state")
# The innermost transform of `torch.func`, or None outside them.
current_func_transform = _find("torch._C._functorch.peek_interpreter_stack")
# TorchScript's table of the functions that it compiles to ops: look one up, and add one.
find_jit_builtin = _find("torch.jit._builtins._find_builtin")
register_jit_builtin = _find("torch.jit._builtins._register_builtin")


class DispatchMode(TorchDispatchMode):  # type: ignore[misc]
    """The base of a mode that sees every op. Its `__torch_dispatch__` must turn Dynamo off with `set_eval_frame`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Decline torch's own wrapper for that, which costs ten times as much. Seen on 2.13 and 2.14."""
        return False


# The dispatcher

# The enum of dispatch keys.
DispatchKey = _find("torch._C.DispatchKey")
# Turns a dispatch key off or on for this thread. Seen on 2.11 and 2.13.
set_key_excluded = _find("torch._C._dispatch_tls_set_dispatch_key_excluded")
# The dispatch keys of a tensor.
dispatch_keys_of = _find("torch._C._dispatch_keys")
# The set of keys that come after a given one, to redispatch with.
dispatch_keys_after = _find("torch._C._dispatch_keyset_full_after")
# The names of all registered ops, such as "aten::add.Tensor".
all_op_names = _find("torch._C._dispatch_get_all_op_names")
# Whether the op of that name is registered at all, and whether it has a kernel for a given key.
has_kernel = _find("torch._C._dispatch_has_kernel")
has_kernel_for_key = _find("torch._C._dispatch_has_kernel_for_dispatch_key")
# The class of ordinary ops. Higher-order ops, such as `cond`, have another.
OpOverload = _find("torch._ops.OpOverload")
# An op's schema: its name and arguments.
schema_of = operator.attrgetter("_schema")
# The C function behind an op's `redispatch`.
redispatch_of = operator.attrgetter("_handle.redispatch_boxed")


# Tensors

# Whether a tensor is a wrapper made by `torch.func`, or autograd's symbolic zero. Neither has memory.
is_func_wrapper = _find("torch._C._functorch.is_functorch_wrapped_tensor")
is_zero_tensor = _find("torch.Tensor._is_zerotensor")
# The two parts of a sparse COO tensor. The public methods demand that it is coalesced.
sparse_indices = _find("torch.Tensor._indices")
sparse_values = _find("torch.Tensor._values")
# The name of the tensor class for the result of a collective that may still be running.
ASYNC_COLLECTIVE_CLASS = "AsyncCollectiveTensor"


# Autograd

# The number that the next node made on this thread will get.
next_node_number = _find("torch._C._autograd._get_sequence_nr")
# The number that a node got.
node_number = operator.methodcaller("_sequence_nr")
# The node whose backward is running on this thread, or None.
running_node = _find("torch._C._current_autograd_node")
# The second factor that the node of a product has saved. Seen on 2.11 and 2.13.
saved_factor = operator.attrgetter("_saved_other")
# The attribute of a node that gives the dtypes of its incoming gradients. Seen on 2.9, 2.13 and 2.14; not on 2.4.
NODE_INPUTS_ATTRIBUTE = "_input_metadata"
# The name of the node class for an in-place op on a view.
VIEW_UPDATE_NODE_CLASS = "CopySlices"
# The name of the last Python function on the stack before the engine takes over.
BACKWARD_ENTRY_FUNCTION = "_engine_run_backward"


# Modules

# The attribute that marks the copies which `DataParallel` calls in threads of its own.
REPLICA_ATTRIBUTE = "_is_replica"


# Data loading

# The base class of what `iter(DataLoader)` returns.
LoaderIterator = _find("torch.utils.data.dataloader._BaseDataLoaderIter")


def patch_next_index(wrapper: Function) -> None:
    """Route through `wrapper` the call by which a loader's iterator takes the next batch's indices from its sampler."""
    around(LoaderIterator, "_next_index", wrapper)


def patch_fetch(wrapper: Function) -> None:
    """Route through `wrapper` the call that reads a batch's samples by their indices, and collates them."""
    around(_find("torch.utils.data._utils.fetch._MapDatasetFetcher"), "fetch", wrapper)


# Tensors


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


# Distributed training

STATE_DICTS = "torch.distributed.checkpoint.state_dict"


def patch_false_step(state_dicts: Any, wrapper: Function) -> None:
    """Route through `wrapper` the function of STATE_DICTS that steps an optimizer to make its state."""
    if hasattr(state_dicts, "_init_optim_state"):
        around(state_dicts, "_init_optim_state", wrapper)


def has_local_sgd(wrapper: Any) -> bool:
    """Whether a DistributedDataParallel has the hook under which replicas are meant to drift. Not seen on 2.4."""
    return any("localSGD" in getattr(hook, "__name__", "") for hook, _ in vars(wrapper).get("_comm_hooks", ()))


# torch.compile. Importing it takes seconds, so its modules are only named here, to be patched if the script loads them.

# Its front end, which traces Python.
DYNAMO = "torch._dynamo"
# The modules whose frames lie between a caller and a function that Dynamo wraps, such as `manual_seed`.
DYNAMO_WRAPPER_MODULES = ("torch._compile", "torch._dynamo.eval_frame")
# Inductor's settings.
INDUCTOR_CONFIG = "torch._inductor.config"
# Inductor's entry point, whose import shows that the script compiles something.
INDUCTOR_COMPILER = "torch._inductor.compile_fx"
# The module whose `V.graph` is the graph that Inductor is working on. Seen on 2.11 and 2.13.
INDUCTOR_STATE = "torch._inductor.virtualized"
# The package under whose name the generated modules are loaded. Seen on 2.11 and 2.13.
GENERATED_MODULES = "torch._inductor.runtime.compile_tasks"

# Methods for `Context.patch`, each as its module and its path there.
# Lowers a graph, which is when Inductor may time kernels to choose among them.
LOWER_GRAPH = ("torch._inductor.graph", "GraphLowering.run")
# Launches a generated Triton kernel.
LAUNCH_GENERATED_KERNEL = ("torch._inductor.runtime.triton_heuristics", "CachingAutotuner.run")
# Puts the compiled kernels into the globals of a generated module.
LOAD_GENERATED_KERNELS = ("torch._inductor.async_compile", "AsyncCompile.wait")
# Raises `graph_cache_bypass` for a graph that neither Inductor nor AOTAutograd may cache. Seen on 2.11 and 2.13.
CHECK_GRAPH_CACHEABLE = ("torch._inductor.codecache", "FxGraphCache._check_can_cache")
# Is called before the code for a fused node is written. Seen on 2.11 and 2.13.
BEGIN_SCHEDULER_NODE = ("torch._inductor.scheduler", "Scheduler.enter_context")
# Writes one CPU kernel, and its call, for the nodes since the last. Seen on 2.11 and 2.13.
WRITE_CPU_KERNEL = ("torch._inductor.codegen.cpp", "CppScheduling.flush")
# Sets up a device's CUDA graphs and their private memory pool.
START_CUDA_GRAPHS = ("torch._inductor.cudagraph_trees", "CUDAGraphTreeManager.__init__")

# The attribute that marks a `GraphModule` as made by Dynamo.
DYNAMO_GRAPH_ATTRIBUTE = "_param_name_to_source"
# Sets Dynamo's frame hook on this thread, and returns the one before. None turns Dynamo off.
set_eval_frame = _find("torch._C._dynamo.eval_frame.set_eval_frame")


def skip_code(code: object) -> None:
    """Tell Dynamo never to compile a code object as a frame of its own. Only call it once `DYNAMO` is imported."""
    torch._dynamo.eval_frame.skip_code(code)


def multiply_recompile_limit(factor: int) -> None:
    """Let Dynamo keep that many times more versions of a function. Only call it once `DYNAMO` is imported."""
    config = torch._dynamo.config
    name = "recompile_limit" if hasattr(config, "recompile_limit") else "cache_size_limit"  # the second before 2.7
    setattr(config, name, getattr(config, name) * factor)


def graph_cache_bypass(reason: str) -> Any:
    """Return the exception by which a graph is compiled without its cache. Only call it while Inductor compiles."""
    return torch._inductor.codecache.BypassFxGraphCache(reason)


def graph_break() -> None:
    """End the graph that Dynamo is tracing. Only call it while Dynamo traces."""
    torch._dynamo.graph_break()
