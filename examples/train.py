"""A small data-parallel trainer in NumPy, to try steadyrun on. It needs no GPU.

Each rank fits its own shard of a made-up regression, and the ranks average their gradients through
a shared folder. Like a real job, it stalls when a peer dies, fails once that has lasted too long,
and resumes from its last checkpoint. It knows nothing of steadyrun.
"""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

FEATURES = 32
BATCH = 64
LEARNING_RATE = 0.01
MOMENTUM = 0.9


def gradient(weights: Array, rank: int, step: int) -> Array:
    """Each batch depends only on the rank and the step, so a step can be repeated exactly."""
    truth = np.random.default_rng(0).normal(size=FEATURES)
    batch = np.random.default_rng([1, rank, step])
    inputs = batch.normal(size=(BATCH, FEATURES))
    # Not `@`: BLAS rounds differently on different processors, and a retry may land on another.
    targets = (inputs * truth).sum(axis=1) + batch.normal(scale=0.5, size=BATCH)
    errors = (inputs * weights).sum(axis=1) - targets
    return np.asarray((inputs * errors[:, None]).mean(axis=0))


def save(path: Path, **arrays: Array | int) -> None:
    """Whole or not at all, wherever the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    partial.replace(path)


def all_reduce(folder: Path, rank: int, ranks: int, mine: Array, timeout: float) -> Array:
    save(folder / f"{rank}.npz", gradient=mine)
    parts = [folder / f"{peer}.npz" for peer in range(ranks)]
    deadline = time.monotonic() + timeout
    while not all(part.exists() for part in parts):
        if time.monotonic() > deadline:
            sys.exit(f"[Rank {rank}] Watchdog caught collective operation timeout at {folder.name}")
        time.sleep(0.02)
    return np.asarray(np.mean([np.load(part)["gradient"] for part in parts], axis=0))


def train(rank: int, args: argparse.Namespace) -> None:
    checkpoint, exchange = args.folder / "checkpoint.npz", args.folder / "exchange"
    done, weights, velocity = 0, np.zeros(FEATURES), np.zeros(FEATURES)
    if checkpoint.exists():
        saved = np.load(checkpoint)
        done, weights, velocity = int(saved["step"]), saved["weights"], saved["velocity"]
        print(f"rank {rank} resumes from step {done}", flush=True)
    for step in range(done + 1, args.steps + 1):
        time.sleep(args.step_seconds)
        mine = gradient(weights, rank, step)
        mean = all_reduce(exchange / f"step-{step}", rank, args.ranks, mine, args.timeout)
        velocity = MOMENTUM * velocity + mean
        weights = weights - LEARNING_RATE * velocity
        if rank == 0 and (step % args.save_every == 0 or step == args.steps):
            save(checkpoint, step=step, weights=weights, velocity=velocity)
            print(f"step {step}: saved; gradient norm {np.linalg.norm(mean):.4f}", flush=True)
            for old in range(step - 2 * args.save_every, step - args.save_every):
                shutil.rmtree(exchange / f"step-{old}", ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that all ranks share")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--save-every", type=int, default=20)
    parser.add_argument("--step-seconds", type=float, default=1, help="stands in for real work")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a peer")
    train(int(os.environ.get("JOB_COMPLETION_INDEX", "0")), parser.parse_args())


if __name__ == "__main__":
    main()
