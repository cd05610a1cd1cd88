"""The convolutional network of Brunner and Sippel (2023), trained with Lightning."""

import logging
import warnings
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from earthmark.grids import Floats
from earthmark.models.classifier import Weights
from earthmark.models.samples import Samples
from earthmark.models.stem import PooledConvolution
from earthmark.models.streaming import Batch, Batches
from earthmark.regions import Mask

BATCH = 32
MAX_EPOCHS, PATIENCE = 50, 3
EPOCHS_WITHOUT_VALIDATION = 12

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)


class Network(pl.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        # Even margins are padded here. Keras's "same" puts an odd cell last, which `forward` does.
        self.convolutions: Any = nn.ModuleList(
            [
                nn.Conv2d(1, 128, 5, stride=2),
                nn.Conv2d(128, 64, 3, padding=1),
                nn.Conv2d(64, 64, 3, padding=1),
                nn.Conv2d(64, 32, 2),
            ]
        )
        self.dense = nn.Linear(64, classes)
        for name, parameter in self.named_parameters():  # as Keras starts them
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        # ReLU and the bias commute with the maximum, and after pooling they have far less to do.
        first, *others = self.convolutions
        if maps.is_cpu and not maps.requires_grad:
            x = PooledConvolution.apply(F.pad(maps, (1, 2, 1, 2)), first.weight)
            x = F.relu(x + first.bias[:, None, None])
        else:
            x = F.relu(F.max_pool2d(first(F.pad(maps[:, None], (1, 2, 1, 2))), 4))
        for convolution in others:
            padded = x if any(convolution.padding) else F.pad(x, (0, 1, 0, 1))
            x = F.relu(F.max_pool2d(convolution(padded), 2))
        return self.dense(x.permute(0, 2, 3, 1).flatten(1))

    def loss(self, batch: Batch) -> torch.Tensor:
        maps, labels, weights = batch
        return (F.cross_entropy(self(maps), labels, reduction="none") * weights).mean()

    def training_step(self, batch: Batch) -> torch.Tensor:
        return self.loss(batch)

    def validation_step(self, batch: Batch) -> None:
        self.log("validation_loss", self.loss(batch), batch_size=len(batch[0]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), eps=1e-7)


def logits(weights: Weights, maps: Floats, mask: Mask) -> Floats:
    network = Network(len(weights["dense.bias"])).to(memory_format=torch.channels_last)
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    with torch.inference_mode():
        batches = torch.from_numpy(maps).float().split(BATCH)
        return torch.cat([network(batch) for batch in batches]).numpy()


def fit(
    training: Samples, mask: Mask, *, validation: Samples | None, epochs: int | None, seed: int
) -> Weights:
    """Train until the loss on the validation years stops falling, or else for a fixed time."""
    torch.manual_seed(seed)
    network = Network(training.labels.max() + 1).to(memory_format=torch.channels_last)
    trainer = pl.Trainer(
        max_epochs=epochs or (MAX_EPOCHS if validation else EPOCHS_WITHOUT_VALIDATION),
        callbacks=[pl.callbacks.EarlyStopping("validation_loss", patience=PATIENCE)]
        if validation
        else [],
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        num_sanity_val_steps=0,
    )
    loaders = [
        DataLoader(Batches(s, BATCH, seed), batch_size=None) for s in (training, validation) if s
    ]
    with warnings.catch_warnings(action="ignore"):  # Lightning's advice is for those who call it
        trainer.fit(network, loaders[0], loaders[1:] or None)
    return {name: np.asarray(tensor.cpu()) for name, tensor in network.state_dict().items()}
