"""Which function replaces which op."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from . import (
    accumulation,
    axis_weights,
    counting,
    ctc,
    deform_conv,
    grid_sample,
    indexing,
    median,
    nll,
    pooling,
    reflection,
    resize,
    roi,
    sparse,
    unpooling,
)
from .catalog import VISION_ALERTS
from .routing import Declined, Function, Replacement, refuse

SPARSE = ("SparseCUDA", "SparseCsrCUDA")


def _store(target: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    if (target.dtype, target.device, target.layout) != (result.dtype, result.device, result.layout):
        raise Declined
    return (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)


def _in_place(serve: Function) -> Function:
    def in_place(target: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        result = serve(target, *args, **kwargs)
        if result.shape != target.shape:
            raise Declined
        return _store(target, result)

    return in_place


def _with_out(serve: Function) -> Function:
    return lambda *args, out, **kwargs: _store(out, serve(*args, **kwargs))


def _with_values_and_indices(serve: Function) -> Function:
    return lambda *args, values, indices: tuple(map(_store, (values, indices), serve(*args)))


def _from_torchvision(op: str, serve: Function) -> Replacement:
    """Describe one of torchvision's ops. We refuse what we cannot serve, since `vision` skips the code that would."""
    name = "torchvision::" + op

    def serve_or_refuse(*args: Any) -> Any:
        try:
            return serve(*args)
        except Declined:
            refuse(VISION_ALERTS[name])
            raise

    return Replacement(name, serve_or_refuse, silent=True)


# Strict mode runs these deterministically, so the catalog of covered ops leaves them out.
ONLY_FASTER = (
    Replacement("index_add", accumulation.index_add, silent=True),
    Replacement("index_add_", accumulation.index_add_, silent=True),
    Replacement("scatter_add", accumulation.scatter_add, silent=True),
    Replacement("scatter_add_", accumulation.scatter_add_, silent=True),
    Replacement("_index_put_impl_", accumulation.index_put_, silent=True),
    Replacement("embedding_dense_backward", accumulation.embedding_backward, silent=True),
)
REPLACEMENTS = (
    *ONLY_FASTER,
    Replacement("upsample_linear1d_backward", partial(resize.backward, axis_weights.linear, False)),
    Replacement("upsample_bilinear2d_backward", partial(resize.backward, axis_weights.linear, True)),
    Replacement("upsample_trilinear3d_backward", partial(resize.backward, axis_weights.linear, True)),
    Replacement("upsample_bicubic2d_backward", partial(resize.backward, axis_weights.cubic, False)),
    Replacement("_upsample_bilinear2d_aa_backward", partial(resize.backward, axis_weights.antialiased_linear, True)),
    Replacement("_upsample_bicubic2d_aa_backward", partial(resize.backward, axis_weights.antialiased_cubic, False)),
    Replacement("_adaptive_avg_pool2d_backward", partial(pooling.adaptive_backward, 2)),
    Replacement("_adaptive_avg_pool3d_backward", partial(pooling.adaptive_backward, 3)),
    Replacement("adaptive_max_pool2d_backward", partial(pooling.adaptive_backward, 2)),
    Replacement("adaptive_max_pool3d_backward", partial(pooling.adaptive_backward, 3), silent=True),
    Replacement("avg_pool3d_backward", pooling.average_3d_backward),
    Replacement("max_pool3d_with_indices_backward", pooling.max_3d_backward),
    Replacement("fractional_max_pool2d_backward", pooling.fractional_backward),
    Replacement("fractional_max_pool3d_backward", pooling.fractional_backward),
    Replacement("max_unpool2d", unpooling.forward_2d, keys=("CPU", "CUDA")),
    Replacement("max_unpool2d.out", _with_out(unpooling.forward_2d), keys=("CPU", "CUDA")),
    Replacement("max_unpool3d", unpooling.forward_3d, keys=("CPU", "CUDA")),
    Replacement("max_unpool3d.out", _with_out(unpooling.forward_3d), keys=("CPU", "CUDA")),
    Replacement("reflection_pad1d_backward", reflection.backward),
    Replacement("reflection_pad3d_backward", reflection.backward),
    Replacement("nll_loss2d_forward", nll.forward),
    Replacement("_ctc_loss_backward", ctc.backward),
    Replacement("grid_sampler_2d_backward", grid_sample.backward),
    Replacement("grid_sampler_3d_backward", grid_sample.backward),
    Replacement("cudnn_grid_sampler_backward", grid_sample.cudnn_backward, silent=True),
    Replacement("_embedding_bag_dense_backward", indexing.embedding_bag_backward),
    Replacement("bincount", counting.bincount),
    Replacement("histc", counting.histc),
    Replacement("histc.out", _with_out(counting.histc)),
    Replacement("median.dim", median.median),
    Replacement("median.dim_values", _with_values_and_indices(median.median)),
    Replacement("nanmedian.dim", median.nanmedian),
    Replacement("nanmedian.dim_values", _with_values_and_indices(median.nanmedian)),
    Replacement("put_", indexing.put_, keys=("CPU", "CUDA")),
    Replacement("index_reduce", indexing.index_reduce),
    Replacement("index_reduce_", _in_place(indexing.index_reduce)),
    Replacement("index_reduce.out", _with_out(indexing.index_reduce)),
    Replacement("scatter_reduce.two", indexing.scatter_product),
    Replacement("scatter_reduce_.two", _in_place(indexing.scatter_product)),
    Replacement("scatter_reduce.two_out", _with_out(indexing.scatter_product)),
    # Every sparse-dense `mm` and `mv` ends in one of these.
    Replacement("addmm", sparse.addmm, SPARSE, silent=True, hot=True),
    Replacement("addmm_", _in_place(sparse.addmm), SPARSE, silent=True, hot=True),
    Replacement("addmm.out", _with_out(sparse.addmm), SPARSE, silent=True, hot=True),
    Replacement("addmv.out", _with_out(sparse.addmv), SPARSE, silent=True, hot=True),
    _from_torchvision("_deform_conv2d_backward", deform_conv.backward),
    _from_torchvision("_roi_align_backward", roi.align_backward),
    _from_torchvision("_roi_pool_backward", roi.pool_backward),
    _from_torchvision("_ps_roi_align_backward", roi.ps_align_backward),
    _from_torchvision("_ps_roi_pool_backward", roi.ps_pool_backward),
)
