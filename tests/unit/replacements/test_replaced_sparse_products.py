import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, laid_out, layouts, on_both, replaced, seeded, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
FORMATS = {
    "repeated": lambda matrix: matrix,
    "coalesced": lambda matrix: matrix.coalesce(),
    "csr": lambda matrix: matrix.to_sparse_csr(),
    "csc": lambda matrix: matrix.to_sparse_csc(),
}
each_format = pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
sizes = st.sampled_from([1, 3, 20, 70])


def random_sparse(rows, columns, entries, device, dtype=torch.float32):
    places = torch.stack([torch.randint(rows, (entries,)), torch.randint(columns, (entries,))])
    values = torch.randn(entries).bfloat16().to(dtype)
    return torch.sparse_coo_tensor(places, values, (rows, columns), device=device, check_invariants=True)


@on_both
@each_format
@seeded
@given(
    shape=st.tuples(sizes, sizes, sizes),
    entries=st.sampled_from([0, 5, 100, 2000]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    layout=layouts,
)
def test_sparse_times_dense_matches_native(device, convert, shape, entries, dtype, layout):
    torch.manual_seed(0)
    rows, inner, columns = shape
    matrix = convert(random_sparse(rows, inner, entries, device, dtype))
    dense = laid_out(torch.randn(inner, columns, device=device, dtype=dtype), layout)
    check(with_gradients(lambda x: torch.sparse.mm(matrix.to(x.dtype), x)), dense)


FORMS = {
    "mm": lambda a, x, bias: torch.mm(a, x),
    "matmul": lambda a, x, bias: a @ x,
    "dense-first": lambda a, x, bias: x.T @ a.t(),
    "mv": lambda a, x, bias: torch.mv(a, x[:, 0]),
    "addmm": lambda a, x, bias: torch.addmm(bias[0], a, x, beta=0.5, alpha=-2),
    "nan-bias-left-out": lambda a, x, bias: torch.addmm(bias * math.nan, a, x, beta=0),
    "addmm_": lambda a, x, bias: bias.clone().addmm_(a, x),
    "mm-out": lambda a, x, bias: torch.mm(a, x, out=torch.empty_like(bias)),
}


@on_both
@pytest.mark.parametrize("convert", [FORMATS["repeated"], FORMATS["csr"]], ids=["coo", "csr"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_the_product_is_served(device, convert, form):
    torch.manual_seed(0)
    for dtype in (torch.float32, torch.complex64):
        matrix = random_sparse(6, 5, 20, device, dtype)
        dense, bias = torch.randn(5, 4, device=device, dtype=dtype), torch.randn(6, 4, device=device, dtype=dtype)
        expected = form(matrix.to_dense(), dense, bias)
        with replaced(device) as served:
            torch.testing.assert_close(form(convert(matrix), dense, bias), expected)
        assert served


@on_both
def test_gradient_of_the_sparse_values_and_an_inf_in_the_dense_matrix(device):
    torch.manual_seed(0)
    matrix, dense = random_sparse(9, 8, 12, device).coalesce(), torch.randn(8, 3, device=device)

    def product(values, x):
        return torch.sparse.mm(torch.sparse_coo_tensor(matrix.indices(), values, matrix.shape), x)

    check(with_gradients(product), matrix.values(), dense)
    dense[matrix.indices()[1, 0], 1] = math.inf
    check(product, matrix.values(), dense)


@on_both
def test_a_matrix_of_blocks(device):
    torch.manual_seed(0)
    matrix, dense = random_sparse(8, 6, 9, device).to_dense(), torch.randn(6, 3, device=device)
    blocked = matrix.to_sparse_bsr(2)
    with replaced(device) as served:
        torch.testing.assert_close(blocked @ dense, matrix @ dense)
    assert served


@on_both
def test_mismatched_shapes_raise_the_native_error(device):
    matrix, dense = random_sparse(3, 4, 5, device), torch.ones(5, 2, device=device)
    with pytest.raises(RuntimeError) as native:
        torch.sparse.mm(matrix, dense)
    with replaced(device), pytest.raises(RuntimeError) as ours:
        torch.sparse.mm(matrix, dense)
    assert str(ours.value) == str(native.value)
