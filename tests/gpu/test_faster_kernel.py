import pytest

pytestmark = pytest.mark.gpu

# It pools 200,000 nodes into 8 graphs, which strict PyTorch does in a few threads.
POOLING = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
nodes, graphs = torch.randn(200_000, 64).cuda(), torch.randint(8, (200_000,)).cuda()
for step in range(100):
    pooled = nodes.new_zeros(8, 64).index_add(0, graphs, model(nodes).tanh()) / 25_000
    optimizer.zero_grad()
    (pooled - 1).square().mean().backward()
    optimizer.step()
"""


def test_a_check_measures_what_our_kernels_would_gain(project):
    checked = project.check(POOLING)
    (note,) = checked.findings("faster-kernel")
    assert checked.exit_code == 0 and "index_add" in note["evidence"][0], checked.stdout
