"""The cases of PyTorch's own op tests: forward and backward, in place, with `out=`, and with wrong inputs."""

import functools
import itertools

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

OTHER_DTYPES = (torch.int64, torch.bfloat16, torch.complex64)
SAMPLES_OF_OTHER_DTYPES = 3
# They return uninitialised memory, or compile a CUDA kernel for each case.
LEFT_OUT = ("empty", "new_empty", "jiterator")


def groups(device, most):
    kept = [info for info in op_db if not info.name.startswith(LEFT_OUT)]
    return {info.full_name: functools.partial(cases_of, info, device, most) for info in kept}


def cases_of(info, device, most):
    supported = info.supported_dtypes(device)
    main = torch.float32 if torch.float32 in supported else min(supported, key=str, default=None)
    dtypes = [dtype for dtype in dict.fromkeys((main, *OTHER_DTYPES)) if dtype in supported]
    for dtype in dtypes[: most and 2]:
        grad = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
        samples = info.sample_inputs_func(info, device, dtype, grad and dtype is not torch.int64)
        for index, sample in enumerate(itertools.islice(samples, most if dtype is main else SAMPLES_OF_OTHER_DTYPES)):
            yield f"{dtype} {index}", functools.partial(with_gradients, info, sample)
            if info.inplace_variant and not sample.broadcasts_input:
                yield f"{dtype} {index} in place", functools.partial(in_place, info, sample)
            if info.supports_out and index < SAMPLES_OF_OTHER_DTYPES:
                yield f"{dtype} {index} out", functools.partial(with_out, info, sample)
    if info.error_inputs_func and device == "cpu":  # on a GPU, some would end in a device-side assertion
        for index, wrong in enumerate(itertools.islice(info.error_inputs_func(info, device), most)):
            yield f"error {index}", functools.partial(call, info, wrong.sample_input)


def call(function, sample, **extra):
    return function(sample.input, *sample.args, **sample.kwargs, **extra)


def tensors_in(value):
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def with_gradients(info, sample):
    result = call(info, sample)
    inputs = tensors_in((sample.input, sample.args, sample.kwargs))
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    outputs = [tensor for tensor in tensors_in(sample.output_process_fn_grad(result)) if tensor.requires_grad]
    if not (leaves and outputs):
        return result, inputs
    weights = [torch.randn_like(output) if output.layout is torch.strided else output.detach() for output in outputs]
    return result, inputs, torch.autograd.grad(outputs, leaves, weights, allow_unused=True)


@torch.no_grad()
def in_place(info, sample):
    target = pytree.tree_map_only(torch.Tensor, torch.clone, sample.input)
    return info.inplace_variant(target, *sample.args, **sample.kwargs), target


@torch.no_grad()
def with_out(info, sample):
    out = pytree.tree_map_only(torch.Tensor, torch.zeros_like, call(info, sample))
    return call(info, sample, out=out), out
