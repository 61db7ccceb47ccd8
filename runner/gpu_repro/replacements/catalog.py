"""The ops that we can replace, named as a TorchDispatchMode sees them. This module does not import torch."""

_WRAPPERS = (  # these reach a replaced op from inside their own kernels
    "put",
    "_embedding_bag_backward",
    "adaptive_avg_pool3d_backward",
    "_sparse_addmm",
    "mm",
    "mv",
)
_REPLACED = (
    "upsample_linear1d_backward",
    "upsample_bilinear2d_backward",
    "upsample_trilinear3d_backward",
    "upsample_bicubic2d_backward",
    "_upsample_bilinear2d_aa_backward",
    "_upsample_bicubic2d_aa_backward",
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "adaptive_max_pool3d_backward",
    "avg_pool3d_backward",
    "max_pool3d_with_indices_backward",
    "fractional_max_pool2d_backward",
    "fractional_max_pool3d_backward",
    "max_unpool2d",
    "max_unpool3d",
    "reflection_pad1d_backward",
    "reflection_pad3d_backward",
    "nll_loss2d_forward",
    "_ctc_loss_backward",
    "grid_sampler_2d_backward",
    "grid_sampler_3d_backward",
    "cudnn_grid_sampler_backward",
    "_embedding_bag_dense_backward",
    "bincount",
    "histc",
    "median",
    "nanmedian",
    "put_",
    "index_reduce",
    "index_reduce_",
    "scatter_reduce",
    "scatter_reduce_",
    "addmm",
    "addmm_",
    "addmv",
    "addmv_",
)
# Each of torchvision's ops, with the name that its refusal gives. From 0.29 it refuses before the op is called, so a
# finding knows only that name.
VISION_ALERTS = {
    "torchvision::_deform_conv2d_backward": "compute_grad_input",
    "torchvision::_roi_align_backward": "roi_align_backward_kernel",
    "torchvision::_roi_pool_backward": "roi_pool_backward_kernel",
    "torchvision::_ps_roi_align_backward": "ps_roi_align_backward_kernel",
    "torchvision::_ps_roi_pool_backward": "ps_roi_pool_backward_kernel",
}

# The matrix products among these are covered only when an operand is sparse.
COVERED: frozenset[str] = frozenset(
    [*(f"aten::{name}" for name in (*_WRAPPERS, *_REPLACED)), *VISION_ALERTS, *VISION_ALERTS.values()]
)
