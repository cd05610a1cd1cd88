"""The convolutional network of Brunner and Sippel (2023), trained with Lightning."""

import logging
import warnings

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from earthmark.grids import Floats
from earthmark.models.classifier import Weights
from earthmark.models.samples import Samples
from earthmark.models.streaming import Batch, Batches
from earthmark.regions import Mask

BATCH = 32
MAX_EPOCHS, PATIENCE = 50, 3
EPOCHS_WITHOUT_VALIDATION = 12
# Channels in and out, kernel, stride, padding before and after (Keras's "same"), pooling.
LAYERS = (
    (1, 128, 5, 2, (1, 2), 4),
    (128, 64, 3, 1, (1, 1), 2),
    (64, 64, 3, 1, (1, 1), 2),
    (64, 32, 2, 1, (0, 1), 2),
)

logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)


class Network(pl.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(*layer[:4]) for layer in LAYERS)
        self.dense = nn.Linear(64, classes)
        for name, parameter in self.named_parameters():  # as Keras starts them
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        x = maps[:, None]
        for convolution, (*_, padding, pooling) in zip(self.convolutions, LAYERS, strict=True):
            # ReLU commutes with the maximum, and after pooling it has far less to do.
            x = F.relu(F.max_pool2d(convolution(F.pad(x, padding * 2)), pooling))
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
    network = Network(len(weights["dense.bias"]))
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    with torch.inference_mode():
        batches = torch.from_numpy(maps).float().split(BATCH)
        return torch.cat([network(batch) for batch in batches]).numpy()


def fit(
    training: Samples, mask: Mask, *, validation: Samples | None, epochs: int | None, seed: int
) -> Weights:
    """Train until the loss on the validation years stops falling, or for a fixed time without any."""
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
        trainer.fit(network, *loaders)
    return {name: np.asarray(tensor.cpu()) for name, tensor in network.state_dict().items()}
