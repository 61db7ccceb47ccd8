import subprocess
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import interpolate
from torch.utils._python_dispatch import TorchDispatchMode

import gpu_repro.replacements
from against_native import on_both, replaced, same_bits, strict, with_gradients
from gpu_repro.replacements import counting, ctc, grid_sample, groups, install, median, nll, routing, sums, windows
from gpu_repro.replacements.catalog import COVERED, VISION_ALERTS
from gpu_repro.replacements.table import ONLY_FASTER, REPLACEMENTS


def put():
    return torch.zeros(2).put_(torch.tensor([1, 1]), torch.tensor([3.0, 4.0])).tolist()


def is_refused():
    try:
        with strict():
            assert put() == [0, 4]
    except RuntimeError as error:
        assert routing.REFUSAL in str(error)
        return True
    return False


def test_installs_nest_and_undoing_twice_is_harmless():
    assert is_refused()
    first = install()
    with install():
        first.undo()
        first.undo()
        assert not is_refused()
    assert is_refused()


def test_only_strict_mode_uses_the_replacements_and_each_use_is_told_once():
    used = []
    with install(_on_use=used.append):
        put()
        assert used == []
        with strict(warn_only=True), warnings.catch_warnings():
            warnings.simplefilter("error")
            put()
        with strict():
            put()
    assert used == ["aten::put_"]


def test_an_op_that_torch_does_not_refuse_stays_native():
    table = [routing.Replacement("histc", lambda *_: pytest.fail("replaced"), keys=("CPU",))]
    with routing.registered(table, pytest.fail), strict():
        assert torch.histc(torch.ones(3), 1).tolist() == [3]


def test_a_declined_call_raises_the_native_error():
    def decline(*_):
        raise routing.Declined

    with routing.registered([routing.Replacement("put_", decline, keys=("CPU",))], pytest.fail):
        assert is_refused()


def test_an_op_that_someone_else_has_taken_stays_theirs():
    theirs = routing.Replacement("put_", lambda target, *_: target, keys=("CPU",), silent=True)
    with routing.registered([theirs], lambda _: None), install(), strict():
        assert put() == [0, 0]


def test_the_catalog_names_every_replaced_op_and_only_real_ones():
    assert {replacement.name for replacement in REPLACEMENTS} - COVERED == {one.name for one in ONLY_FASTER}
    in_torch = COVERED - {*VISION_ALERTS, *VISION_ALERTS.values()}
    assert all(hasattr(torch.ops.aten, name.removeprefix("aten::")) for name in in_torch)


TWO_COPIES = """
import importlib.util, sys
import gpu_repro.replacements.catalog
assert "torch" not in sys.modules
spec = importlib.util.spec_from_file_location("elsewhere", sys.argv[1])
sys.modules["elsewhere"] = copy = importlib.util.module_from_spec(spec)
spec.loader.exec_module(copy)

import torch
state = torch.get_rng_state()
kept = copy.install(_on_use=print)
gpu_repro.replacements.install().undo()
assert torch.equal(state, torch.get_rng_state()) and not torch.cuda.is_initialized()
torch._C._set_deterministic_algorithms(True)
torch.zeros(2).put_(torch.tensor([1]), torch.ones(1))
"""


def test_a_copy_under_another_name_installs_quietly_beside_this_one():
    run = subprocess.run([sys.executable, "-c", TWO_COPIES, gpu_repro.replacements.__file__], capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"aten::put_\n", b"")


LATE_PACKAGE = """
import sys, torch
from gpu_repro.replacements import install, routing

install().undo()
table = [routing.Replacement("late::twice", lambda x: x * 2, keys=("CPU",), silent=True)]
with install(), routing.registered(table, print):
    assert "torchvision" not in sys.modules and not hasattr(torch.ops.torchvision, "_roi_pool_backward")
    library = torch.library.Library("late", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 3, "CPU")
    assert torch.ops.late.twice(torch.ones(1)) == 3
    torch._C._set_deterministic_algorithms(True)
    assert torch.ops.late.twice(torch.ones(1)) == 2
assert torch.ops.late.twice(torch.ones(1)) == 3
"""


def test_an_op_may_be_defined_after_its_replacement_or_never():
    run = subprocess.run([sys.executable, "-c", LATE_PACKAGE], capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"late::twice\n", b"")


@pytest.mark.skipif(torch.backends.mps.is_built(), reason="MPS keeps all its refusals")
def test_only_torchvisions_refusals_of_replaced_ops_are_skipped_and_only_while_installed():
    with strict():
        with install():
            for name in VISION_ALERTS.values():
                torch._prims_common.alert_not_deterministic(name)
            with pytest.raises(RuntimeError, match=routing.REFUSAL):
                torch._prims_common.alert_not_deterministic("another_kernel")
        with pytest.raises(RuntimeError, match=routing.REFUSAL):
            torch._prims_common.alert_not_deterministic("roi_pool_backward_kernel")


def test_a_torchvision_call_that_we_cannot_serve_is_refused_by_us():
    (pool,) = [one for one in REPLACEMENTS if one.name == "torchvision::_roi_pool_backward"]
    grad = torch.ones(1, 1, 2, 2, dtype=torch.int32)
    with strict(), pytest.raises(RuntimeError, match=f"roi_pool_backward_kernel {routing.REFUSAL}"):
        pool.serve(grad, torch.zeros(1, 5), grad, 1.0, 2, 2, 1, 1, 4, 4)


def predict(image):
    pooled = F.adaptive_avg_pool2d(image, 9)
    return interpolate(interpolate(pooled, 14, mode="bicubic"), scale_factor=2, mode="bilinear")


def segment(image):
    return F.cross_entropy(predict(image), torch.ones(2, 28, 28, dtype=torch.long, device=image.device))


def images(device):
    return torch.randn(2, 3, 20, 20, generator=torch.Generator().manual_seed(0)).to(device)


@on_both
def test_a_dispatch_mode_sees_the_ops_by_their_names_in_the_catalog(device):
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op._schema.name)
            return op(*args, **kwargs or {})

    with replaced(device) as served:
        unwatched = with_gradients(segment)(images(device))
        with Watch():
            assert same_bits(with_gradients(segment)(images(device)), unwatched)
    assert "aten::upsample_bilinear2d_backward" in served
    assert served <= seen & COVERED


@on_both
def test_autocast_gives_the_native_types(device):
    def run():
        with torch.autocast(device, torch.bfloat16):
            return with_gradients(segment)(images(device).bfloat16())

    native = run()
    with replaced(device):
        torch.testing.assert_close(run(), native, rtol=0.05, atol=1e-4)


@pytest.mark.gpu
def test_a_compiled_function_is_served_without_a_graph_break():
    native = with_gradients(predict)(images("cuda"))
    with replaced("cuda") as served:
        compiled = with_gradients(torch.compile(predict, fullgraph=True))
        ours = compiled(images("cuda"))
        assert same_bits(compiled(images("cuda")), ours)
    torch.testing.assert_close(ours, native)
    assert "aten::_adaptive_avg_pool2d_backward" in served


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_same_bits():
    image, step, graph = images("cuda"), with_gradients(segment), torch.cuda.CUDAGraph()

    def gradient():
        leaf = image.detach().requires_grad_()
        return torch.autograd.grad(segment(leaf), leaf)

    with replaced("cuda"):
        step(image)
        with torch.cuda.graph(graph):
            captured = gradient()
        image.mul_(2)
        graph.replay()
        assert same_bits(captured, gradient())


@pytest.mark.gpu
def test_without_triton_an_op_takes_the_plain_path_or_is_refused(monkeypatch):
    for module in (counting, ctc, grid_sample, groups, median, nll, sums, windows):
        monkeypatch.setattr(module.KERNEL, "_failed", True)
    image, index = images("cuda"), torch.tensor([1, 1], device="cuda")

    def run():
        pooled = with_gradients(lambda x: F.adaptive_max_pool2d(x, 7))(image)
        tallies = image.histc(), *image.median(2), index.bincount(image[:, 0, 0, 0])
        return *with_gradients(segment)(image), *pooled, *tallies, image.index_reduce(0, index, image, "prod")

    native = run()
    with replaced("cuda"):
        torch.testing.assert_close(run(), native)
        assert same_bits(run(), run())
        for aligned in (False, True):  # the second is cuDNN's
            with pytest.raises(RuntimeError, match=routing.REFUSAL):
                with_gradients(lambda x, a=aligned: F.grid_sample(x, image[..., :2], align_corners=a))(image)


def test_a_kernel_that_cannot_start_warns_once_and_gives_way(monkeypatch):
    kernel = windows.Kernel("missing")
    monkeypatch.setattr("gpu_repro.replacements.launch.INTERPRETED", True)
    with pytest.warns(UserWarning, match="cannot run its Triton kernel missing"):
        assert not kernel(1, [torch.ones(1)], [1], [])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not kernel(1, [torch.ones(1)], [1], [])
