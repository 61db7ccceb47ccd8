"""Layers whose kernels have scratch outputs or hidden state, around one op that really differs."""

import torch
from torch import nn

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
bag, norm = nn.EmbeddingBag(5000, 64, mode="mean"), nn.BatchNorm1d(64)
lstm, attention = nn.LSTM(64, 64, 2, dropout=0.1), nn.TransformerEncoderLayer(64, 4, 64)
layers = nn.ModuleList([bag, norm, lstm, attention]).cuda()
optimizer = torch.optim.AdamW(layers.parameters(), fused=True)
for step in range(8):
    norm.train(step % 2 == 0)
    with torch.autocast("cuda", torch.float16, enabled=step > 3):
        hidden = attention(lstm(norm(bag(torch.randint(5000, (34, 3), device="cuda"))).view(17, 2, 64))[0])
    picks = torch.randint(34, (50_000,), device="cuda")
    chosen = hidden.float().view(34, 64).index_select(0, picks)  # warning: nondeterministic-op index_add confirmed
    optimizer.zero_grad()
    nn.functional.cross_entropy(chosen, torch.randint(64, (50_000,), device="cuda"), reduction="none").mean().backward()
    nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
    optimizer.step()
