"""The installed torch has every private name that the probe uses, and only `torch_compat` spells them out."""

import ast
import importlib
import operator
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gpu_repro.probe import torch_compat

PROBE = Path(torch_compat.__file__).parent
NAMES = {name: value for name, value in vars(torch_compat).items() if not name.startswith("_")}
CUDA_ONLY = {"current_gpu", "raw_stream"}

# The private names of others that the probe may use anywhere.
OF_NN_MODULE = {"_parameters", "_buffers", "_modules", "_call_impl", "_compiled_call_impl"}
NOT_OF_TORCH = {
    *(
        "_bootstrap_inner",
        "_exit",
        "_thread",
        "_ns",
        "_pytest",
        "_replace",
        "_getframe",
        "_identity",
        "_urandom",
        "_bootstrap",
        "_posixsubprocess",
        "_fork_exec",
    ),  # the standard library
    *("_legacy_seeding", "_bench", "_src"),  # NumPy, Triton, JAX
    *("_gpu_repro", "_gpu_repro_probe", "_gpu_repro_replacements", "_inherited", "_class"),  # our own
    "_like",  # the end of an op's name
}
OF_TENSORFLOW = {"_context", "_initialized"}


def torch_is_at_least(version):
    return torch.__version__ >= version  # it compares as a version, not as text


def test_every_bound_name_exists():
    missing = {name for name, value in NAMES.items() if isinstance(value, torch_compat.Missing)}
    assert missing <= CUDA_ONLY
    assert torch_compat.get_fp32_precision or not torch_is_at_least("2.9")
    assert hasattr(torch_compat.TorchDispatchMode, "_should_skip_dynamo") or not torch_is_at_least("2.13")
    assert torch_compat.DispatchModeKey.FAKE != torch_compat.DispatchModeKey.PROXY
    assert torch_compat.cuda_started() == torch.cuda._initialized


@pytest.mark.gpu
def test_the_cuda_names_agree_with_the_public_ones():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert torch_compat.current_gpu() == torch.cuda.current_device()
        assert torch_compat.raw_stream(torch_compat.current_gpu()) == stream.cuda_stream
    assert torch_compat.cuda_started()


def test_a_missing_name_fails_only_when_it_is_used():
    missing = torch_compat._find("torch._C._gone")
    with pytest.raises(AttributeError, match=r"has no torch\._C\._gone"):
        missing()


def test_the_attributes_of_ops_exist():
    op = torch.ops.aten.add.Tensor
    assert torch_compat.schema_of(op).name == "aten::add"
    assert callable(torch_compat.redispatch_of(op))


def test_the_names_of_autograd_exist():
    number = torch_compat.next_node_number()
    doubled = torch.ones(2, requires_grad=True) * 2
    assert torch_compat.node_number(doubled.grad_fn) == number
    if torch_is_at_least("2.9"):
        assert getattr(doubled.grad_fn, torch_compat.NODE_INPUTS_ATTRIBUTE)[0].dtype == torch.float32
    doubled[0].mul_(2)
    assert type(doubled.grad_fn).__name__ == torch_compat.VIEW_UPDATE_NODE_CLASS
    callers = []
    doubled.register_hook(lambda _: callers.append(sys._getframe(1).f_code.co_name))
    doubled.sum().backward()
    assert callers == [torch_compat.BACKWARD_ENTRY_FUNCTION]


def test_the_attributes_of_loaders_exist():
    iterator = iter(torch.utils.data.DataLoader([0], num_workers=1, prefetch_factor=3))
    assert isinstance(iterator, torch_compat.LoaderIterator)


def test_the_class_of_running_collectives_exists():
    assert hasattr(
        importlib.import_module("torch.distributed._functional_collectives"), torch_compat.ASYNC_COLLECTIVE_CLASS
    )


def test_every_named_module_and_method_exists():
    for value in NAMES.values():
        parts = value if isinstance(value, tuple) else [value]
        if isinstance(parts[0], str) and parts[0].startswith("torch."):
            module = None
            for part in parts:
                if part.startswith("torch."):
                    module = importlib.import_module(part)
                else:
                    assert callable(operator.attrgetter(part)(module))


def test_dynamo_obeys_a_graph_break_and_skips_code():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def broken(x):
        x = x + 1
        torch_compat.graph_break()
        return x * 2

    def skipped(x):
        return x - 1

    torch.compile(broken, backend=backend)(torch.ones(1))
    torch_compat.skip_code(skipped.__code__)
    torch.compile(skipped, backend=backend)(torch.ones(1))
    assert [torch_compat.DYNAMO_GRAPH_ATTRIBUTE in vars(graph) for graph in graphs] == [True, True]


def test_the_patches_see_the_public_setters_and_not_ours():
    script = """
import torch
from gpu_repro.probe import torch_compat
torch_compat.patch_strict_setter(lambda *_, **__: print("strict"))
for name in ("benchmark", "deterministic"):
    torch_compat.patch_cudnn_setter(name, lambda *_: print(name))
    setattr(torch.backends.cudnn, name, True)
torch.use_deterministic_algorithms(True)
torch_compat.set_strict(True)
print(torch.are_deterministic_algorithms_enabled())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["benchmark", "deterministic", "strict", "True"], done.stderr


def test_starting_the_probe_does_not_import_torch():
    script = "import sys, gpu_repro.probe.start, gpu_repro.probe.exec_mode; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def private_names_in(source):
    """The private attributes of anything but `self`, and the private parts of imports and of dotted strings."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls", "super()"):
            found.append(node.attr)
        elif isinstance(node, ast.alias):
            found += node.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            found += (node.module or "").split(".")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"[\w.]+", node.value):
            found += node.value.split(".")
    return {name for name in found if re.match(r"_[A-Za-z]", name)}


def test_the_search_finds_each_way_to_spell_a_private_name():
    source = "import torch._a; from torch._b import _c; op._d; getattr(op, '_e'); patch('torch._f.g'); self._own"
    assert private_names_in(source) == {"_a", "_b", "_c", "_d", "_e", "_f"}


def test_no_other_module_of_the_probe_has_a_private_name_of_torch():
    found = {}
    for path in set(PROBE.rglob("*.py")) - {Path(torch_compat.__file__), *PROBE.glob("checkpoints/*.py")}:
        allowed = OF_NN_MODULE | NOT_OF_TORCH | (OF_TENSORFLOW if path.stem == "other_frameworks" else set())
        if names := private_names_in(path.read_text()) - allowed:
            found[str(path.relative_to(PROBE))] = names
    assert found == {}
