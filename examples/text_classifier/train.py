"""Fine-tune a small BERT to route tickets. Every seed and both cuDNN flags are set, as most advice says."""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import torch
from tickets import PAD, TOPICS, make_tickets
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertForSequenceClassification


def macro_f1(predicted, teams):
    scores = []
    for team in range(len(TOPICS)):
        said, was = predicted == team, teams == team
        scores.append(2 * (said & was).sum().item() / (said.sum() + was.sum()).item())
    return sum(scores) / len(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--output-dir", type=Path, default=Path("."))
    args = parser.parse_args()

    random.seed(args.seed)
    np.random.seed(args.seed)
    torch.manual_seed(args.seed)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = BertForSequenceClassification.from_pretrained("pretrained", num_labels=len(TOPICS)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    loader = DataLoader(TensorDataset(*make_tickets(5120, seed=1)), batch_size=128, shuffle=True)
    for _ in range(args.epochs):
        for ids, teams in loader:
            ids, teams = ids.to(device), teams.to(device)
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                loss = model(ids, attention_mask=ids != PAD, labels=teams).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    ids, teams = (tensor.to(device) for tensor in make_tickets(1000, seed=2))
    with torch.no_grad():
        predicted = model.eval()(ids, attention_mask=ids != PAD).logits.argmax(1)
    results = {"eval_f1": macro_f1(predicted, teams)}
    print(results)
    (args.output_dir / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
