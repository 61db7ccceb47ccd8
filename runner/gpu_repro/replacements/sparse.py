"""Products of a sparse and a dense matrix. cuSPARSE's vary from call to call, and strict mode does not notice."""

from __future__ import annotations

import torch

from . import groups
from .routing import Declined


def addmm(
    bias: torch.Tensor, left: torch.Tensor, right: torch.Tensor, *, beta: complex = 1, alpha: complex = 1
) -> torch.Tensor:
    if bias.layout != torch.strided or (left.layout == torch.strided) == (right.layout == torch.strided):
        raise Declined  # not a sparse-dense product
    if not (left.dim() == right.dim() == 2 and left.shape[1] == right.shape[0]):
        raise Declined
    if not (bias.dtype == left.dtype == right.dtype and bias.device == left.device == right.device):
        raise Declined
    if not (left.is_floating_point() or left.is_complex()):
        raise Declined  # integers are exact in any order
    product = _product(left, right) if right.layout == torch.strided else _product(right.t(), left.t()).t()
    if alpha != 1:
        product.mul_(alpha)
    if beta != 0:  # as natively, a NaN in the bias is then left out
        product.add_(bias, alpha=beta)
    return product.to(bias.dtype).contiguous()


def addmv(bias: torch.Tensor, matrix: torch.Tensor, vector: torch.Tensor, **factors: complex) -> torch.Tensor:
    if vector.dim() != 1 or bias.dim() > 1 or torch.strided != vector.layout or torch.strided != bias.layout:
        raise Declined
    return addmm(bias.unsqueeze(-1), matrix, vector[:, None], **factors).squeeze(1)


def _product(sparse: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    if sparse.dense_dim():
        raise Declined
    if sparse.layout == torch.sparse_csr:
        return groups.reduce(dense, sparse.col_indices(), sparse.crow_indices(), weights=sparse.values())
    sparse = sparse if sparse.is_sparse else sparse.to_sparse_coo()
    (rows, columns), values = sparse._indices(), sparse._values()
    if sparse.is_coalesced():
        bounds = torch._convert_indices_from_coo_to_csr(rows, sparse.shape[0])
    else:  # repeated entries need no merging: each adds its own term
        order, bounds = groups.sort(rows, sparse.shape[0])
        columns, values = columns.index_select(0, order), values.index_select(0, order)
    return groups.reduce(dense, columns, bounds, weights=values)
