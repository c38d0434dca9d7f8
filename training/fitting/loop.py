"""Gradient descent for every network: seeded, resumable, and stopped early."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor, nn

from veristream.models.tensors import Hardware, learned
from veristream.training.progress import progress, say

SAVE_SECONDS = 30
PATIENCE = 2  # epochs without a better validation loss


@dataclass
class Loop[T]:
    """`batches` draws one epoch's steps, `loss` scores a step, and `validate` returns a loss to stop by."""

    network: nn.Module
    hardware: Hardware
    batches: Callable[[np.random.Generator], Sequence[T]]
    loss: Callable[[T], Tensor]
    validate: Callable[[], float]
    epochs: int
    learning_rate: float
    pace: Callable[[str], float] = lambda _: 1.0  # a parameter's share of the learning rate, by its name
    seed: int = 0
    checkpoint: Path | None = None  # named for the data and settings, so that only the same run resumes

    def run(self) -> list[float]:
        """Leave the network at its best epoch, and return each epoch's validation loss."""
        self.hardware.place(self.network)
        parameters = learned(self.network)
        paces = sorted({self.pace(name) for name in parameters})
        groups = [
            {"params": [p for name, p in parameters.items() if self.pace(name) == pace]} for pace in paces
        ]
        optimiser = torch.optim.AdamW(groups, fused=True)
        scaler = torch.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        state: dict[str, Any] = {"step": 0, "losses": [], "best": None}
        if self.checkpoint and self.checkpoint.exists():
            state = torch.load(self.checkpoint, self.hardware.device, weights_only=True)
            self.network.load_state_dict(state["weights"], strict=False)
            optimiser.load_state_dict(state["optimiser"])
            say(f"Resuming at epoch {len(state['losses']) + 1}, step {state['step']}")
        losses: list[float] = state["losses"]
        saved = time.monotonic()
        while len(losses) < self.epochs and not _stalled(losses):
            epoch = len(losses)
            batches = self.batches(np.random.default_rng([self.seed, epoch]))
            steps = range(state["step"], len(batches))
            self.network.train()
            for step in progress(steps, f"Epoch {epoch + 1} of {self.epochs}", len(steps)):
                torch.manual_seed(hash((self.seed, epoch, step)))  # a resumed run draws the same dropout
                done = (epoch + (step + 1) / len(batches)) / self.epochs
                for group, pace in zip(optimiser.param_groups, paces, strict=True):
                    group["lr"] = self.learning_rate * pace * min(done / 0.05, 1.05 - done)
                with self.hardware.autocast():
                    loss = self.loss(batches[step])
                scaler.scale(loss).backward()
                scaler.unscale_(optimiser)
                nn.utils.clip_grad_norm_(parameters.values(), 1.0)
                scaler.step(optimiser)
                scaler.update()
                optimiser.zero_grad()
                state["step"] = step + 1
                if time.monotonic() - saved > SAVE_SECONDS:
                    self._save(state | {"weights": parameters, "optimiser": optimiser.state_dict()})
                    saved = time.monotonic()
            self.network.eval()
            with torch.no_grad(), self.hardware.autocast():
                losses.append(self.validate())
            say(f"Epoch {epoch + 1}: validation loss {losses[-1]:.4f}")
            if np.argmin(np.nan_to_num(losses, nan=math.inf)) == epoch:
                state["best"] = {name: value.detach().clone() for name, value in parameters.items()}
            state["step"] = 0
            self._save(state | {"weights": parameters, "optimiser": optimiser.state_dict()})
        self.network.load_state_dict(state["best"], strict=False)
        self.network.eval()
        return losses

    def _save(self, state: dict[str, Any]) -> None:
        if self.checkpoint:
            partial = self.checkpoint.with_suffix(".partial")
            torch.save(state, partial)
            partial.replace(self.checkpoint)


def _stalled(losses: list[float]) -> bool:
    return bool(losses) and len(losses) - 1 - int(np.argmin(losses)) >= PATIENCE


def shuffled[T](items: Sequence[T], size: int, random: np.random.Generator) -> list[list[T]]:
    return list(chunked((items[index] for index in random.permutation(len(items))), size))
