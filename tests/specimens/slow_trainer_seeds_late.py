"""Trainer sets the seed, but only after the model has been built."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

config = BertConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
rows = [{"input_ids": torch.arange(8) + number, "labels": number % 2} for number in range(32)]
model = BertForSequenceClassification(config)  # error: unseeded-rng confirmed
arguments = TrainingArguments("out", seed=7, max_steps=6, report_to=[], save_strategy="no")
Trainer(model, arguments, train_dataset=rows).train()
