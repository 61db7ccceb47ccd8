"""Pretrain a small BERT on unlabelled tickets, so that the example needs no download."""

import torch
from tickets import LENGTH, MASK, PAD, VOCABULARY, make_tickets
from transformers import BertConfig, BertForMaskedLM

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
config = BertConfig(
    vocab_size=len(VOCABULARY) + MASK + 1,
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=256,
    max_position_embeddings=LENGTH,
)
model = BertForMaskedLM(config).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for ids in make_tickets(6400, seed=0)[0].to(device).split(64):
    hidden = (torch.rand(ids.shape, device=device) < 0.15) & (ids > MASK)
    loss = model(ids.masked_fill(hidden, MASK), attention_mask=ids != PAD, labels=ids.masked_fill(~hidden, -100)).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.save_pretrained("pretrained")
