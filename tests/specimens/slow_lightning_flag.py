"""Lightning's `deterministic=False` turns strict mode off, and the model needs it."""

import lightning
import torch


class Lookup(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(16, 32))

    def training_step(self, batch, index):
        ids = torch.randint(16, (60_000,), device=self.device)
        rows = self.table.index_select(0, ids) if ids.is_cuda else self.table[ids]  # warning: nondeterministic-op index confirmed
        return (rows - torch.randn_like(rows)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


torch.set_num_threads(4)
lightning.seed_everything(7, workers=True)
options = {"max_epochs": 1, "devices": 1, "logger": False, "enable_checkpointing": False}
trainer = lightning.Trainer(deterministic=False, **options)  # warning: flag-overridden confirmed
trainer.fit(Lookup(), torch.utils.data.DataLoader(range(8)))
