"""Train a small convolutional network with Lightning to tell the direction of stripes in generated images."""

import argparse

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SIZE, DIRECTIONS = 16, 4


def make_images(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(DIRECTIONS, (count,), generator=generator)
    angle = (labels * torch.pi / DIRECTIONS).view(-1, 1, 1, 1)
    phase = torch.rand(count, 1, 1, 1, generator=generator) * 2 * torch.pi
    across = torch.arange(SIZE)
    stripes = torch.sin(across * angle.cos() + across.view(-1, 1) * angle.sin() + phase)
    return TensorDataset(stripes + 2 * torch.randn(stripes.shape, generator=generator), labels)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(32 * (SIZE // 2) ** 2, DIRECTIONS),
        )

    def training_step(self, batch, index):
        images, labels = batch
        loss = nn.functional.cross_entropy(self.layers(images), labels)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, index):
        images, labels = batch
        logits = self.layers(images)
        self.log("val_loss", nn.functional.cross_entropy(logits, labels))
        self.log("val_accuracy", (logits.argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=2e-3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--resume", help="a checkpoint to go on from")
    args = parser.parse_args()

    lightning.seed_everything(args.seed)
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=1, logger=CSVLogger("."), log_every_n_steps=8)
    trainer.fit(
        Classifier(),
        DataLoader(make_images(2048, seed=1), batch_size=64, shuffle=True),
        DataLoader(make_images(512, seed=2), batch_size=256),
        ckpt_path=args.resume,
    )


if __name__ == "__main__":
    main()
