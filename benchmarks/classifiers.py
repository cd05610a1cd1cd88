"""Time the classifiers against their plain counterparts, on synthetic maps.

python benchmarks/classifiers.py [streaming] [network] [logistic] [--folds 26]
"""

import argparse
import functools
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional as F

from earthmark.grids import COMMON_GRID
from earthmark.models import cnn, logistic, training
from earthmark.models.anomalies import remove_global_mean
from earthmark.models.samples import CHUNK_DAYS, PAPER_C, Problem, Samples
from earthmark.models.streaming import Batches
from earthmark.regions import is_land
from earthmark.store import Store

STORE = Store("build/bench/days")
MASK = ~is_land(COMMON_GRID)
FAMILIES, OBSERVATIONS = 22, 4


def patches(rng: np.random.Generator, count: int) -> np.ndarray:
    """Maps of unit variance, with more of it at large scales, as temperature has."""
    noise = rng.standard_normal((count, *COMMON_GRID.shape), np.float32)
    maps = sum(
        cells * gaussian_filter(noise, (0, cells, cells), mode="wrap", truncate=2.5)
        for cells in (0.7, 3)
    )
    return maps / maps.std()


@functools.cache
def days(count: int, seed: int = 0) -> Samples:
    """The paper's 26 families, with a climate, seasons, weather, and biases of their own."""
    flaws, rng = (
        patches(np.random.default_rng(0), FAMILIES + OBSERVATIONS + 1),
        np.random.default_rng([seed, count]),
    )
    labels = np.arange(count) % 2
    groups = np.where(
        labels,
        FAMILIES + rng.integers(OBSERVATIONS, size=count),
        rng.integers(FAMILIES, size=count),
    )
    phases, lat = rng.random(count), np.radians(COMMON_GRID.lat)[:, None]
    key = f"{count}-{seed}"
    stored = STORE.create_maps(key, (count, *COMMON_GRID.shape), CHUNK_DAYS)
    for start in range(0, count, 1024):
        some = slice(start, start + 1024)
        climate = 45 * np.cos(lat) + 8 * np.sin(lat) * np.cos(2 * np.pi * phases[some, None, None])
        biases = np.where(
            labels[some, None, None],
            0.15 * flaws[groups[some]],
            0.5 * flaws[groups[some]] + 0.35 * flaws[-1],
        )
        weather = (0.7 + 2.5 * np.sin(lat) ** 2) * patches(rng, len(biases))
        stored.write(start, remove_global_mean(climate + biases + weather, MASK))
    return Samples(
        [stored], labels, groups, np.zeros(count, int), phases, np.ones(count, int), MASK
    )


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Its result, wall time and CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, time.perf_counter() - wall, time.process_time() - cpu


def streaming(_: argparse.Namespace) -> None:
    samples, threads = days(17200), torch.get_num_threads()
    torch.set_num_threads(1)  # idle threads spin, and would be counted
    batches = Batches(samples, 32, seed=0, keep_bytes=0)
    rates = [17200 / timed(lambda: sum(1 for _ in batches))[2] for _ in range(3)]
    torch.set_num_threads(threads)
    print(f"streaming: {np.median(rates):,.0f} maps per CPU second")


class Stock(pl.LightningModule):
    """The paper's network as one would first write it."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        start = cnn.Network(2, seed).to(memory_format=torch.contiguous_format)
        layers: list[nn.Module] = []
        for convolution, padding, pool in zip(
            start.convolutions, ((1, 2) * 2, 0, 0, (0, 1) * 2), (4, 2, 2, 2), strict=True
        ):
            layers += [nn.ZeroPad2d(padding), convolution, nn.ReLU(), nn.MaxPool2d(pool)]
        self.layers = nn.Sequential(*layers, nn.Flatten(), start.dense)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.layers(maps[:, None])

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return F.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def network(args: argparse.Namespace) -> None:
    on_gpu = torch.cuda.is_available()
    samples, test = days(17200 if on_gpu else 2048), days(1024, seed=1)
    epochs, maps = 10 if on_gpu else 2, test.parts[0][:]
    count = epochs * len(samples.labels)
    print(
        f"network on {'a GPU' if on_gpu else 'the CPU'}, bf16: "
        f"{training.has_bf16(torch.device('cuda' if on_gpu else 'cpu'))}"
    )
    cnn.fit([Problem(test, epochs=1)])  # lets the libraries choose their kernels
    for seed in range(args.seeds):
        stock = Stock(seed)
        in_memory = torch.utils.data.TensorDataset(
            torch.tensor(samples.parts[0][:]), torch.tensor(samples.labels)
        )
        loader = torch.utils.data.DataLoader(
            in_memory, 32, shuffle=True, generator=torch.Generator().manual_seed(seed)
        )
        trainer = pl.Trainer(max_epochs=epochs, devices=1, barebones=True)
        _, theirs, _ = timed(functools.partial(trainer.fit, stock, loader))
        (weights,), ours, _ = timed(
            functools.partial(cnn.fit, [Problem(samples, seed, epochs=epochs)])
        )
        with torch.no_grad():
            plain = torch.cat([stock(some) for some in torch.tensor(maps).split(32)]).numpy()
        right = [
            np.mean(x.argmax(1) == test.labels)
            for x in (plain, cnn.logits(weights, maps, test.phases, MASK))
        ]
        print(
            f"  seed {seed}: stock {count / theirs:,.0f} maps/s, accuracy {right[0]:.3f}; "
            f"ours {count / ours:,.0f}, {right[1]:.3f}; {theirs / ours:.1f}x"
        )
    if on_gpu:
        folds = [[Problem(samples, seed, epochs=epochs)] for seed in range(8)]
        with ThreadPoolExecutor(len(folds)) as pool:
            _, together, _ = timed(lambda: list(pool.map(cnn.fit, folds)))
        print(
            f"  eight folds at once: {8 * count / together:,.0f} maps/s; "
            f"{8 * theirs / together:.1f}x"
        )


def regression(args: argparse.Namespace) -> None:
    samples = days(17200)
    folds = [samples.where(samples.groups != family) for family in range(FAMILIES + OBSERVATIONS)]
    fitted, wall, cpu = timed(lambda: logistic.fit([Problem(fold) for fold in folds]))
    cells = samples.cells().astype(float)
    print(
        f"logistic, {len(folds)} folds of {cells.shape[0]} x {cells.shape[1]}: ours "
        f"{wall:.1f} s, {cpu:.1f} CPU s"
    )
    seconds = []
    for number in np.linspace(0, len(folds) - 1, args.folds).astype(int):
        taken = folds[number].taken
        plain = LogisticRegression(C=PAPER_C, solver="liblinear")
        data = cells[taken], samples.labels[taken], folds[number].weights[taken]
        seconds.append(timed(functools.partial(plain.fit, *data))[2])
    theirs = np.mean(seconds) * len(folds)
    print(
        f"  liblinear, from {args.folds} folds: {theirs:.0f} s on its one core; "
        f"{theirs / wall:.1f}x in wall time, {theirs / cpu:.1f}x in CPU time"
    )
    for number in (0, len(folds) - 1):  # a family of models withheld, and an observation
        w = np.r_[fitted[number]["coefficients"][0], fitted[number]["intercept"]]
        print(
            f"  fold {number}: probabilities within "
            f"{distance_from_optimum(w, cells, folds[number]):.1e} of the optimum"
        )


def distance_from_optimum(w: np.ndarray, cells: np.ndarray, fold: Samples) -> float:
    """On all days, the withheld too. The optimum is scikit-learn's Newton method's, in float64."""
    matrix = np.pad(cells, ((0, 0), (0, 1)), constant_values=1)
    exact = LogisticRegression(
        C=PAPER_C, fit_intercept=False, solver="newton-cg", tol=1e-9, warm_start=True
    )
    exact.coef_ = w[None].copy()
    exact.fit(matrix, fold.labels, fold.weights)
    return float(abs(expit(matrix @ w) - expit(matrix @ exact.coef_[0])).max())


def main() -> None:
    parts = {"streaming": streaming, "network": network, "logistic": regression}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument(
        "--folds", type=int, default=26, help="how many of the folds to time liblinear on"
    )
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for name in args.parts or parts:
        parts[name](args)
    shutil.rmtree(STORE.url)


if __name__ == "__main__":
    main()
