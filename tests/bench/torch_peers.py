"""PyTorch over Gloo, as a rank under `hearsay run` or srun. Rank 0 prints the result.

torch_peers.py HOST:PORT allreduce BYTES   median microseconds, timed as `hearsay bench` does
torch_peers.py HOST:PORT METHOD SEED       the training of hearsay-mlp, and its last line

METHOD is none, ddp, powersgd, or periodic-N for a period of N.
"""

import gzip
import os
import statistics
import sys
import time
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.algorithms.model_averaging import averagers, utils

DATA = os.environ.get("DATA", "/usr/share/datasets/fashion-mnist")
EPOCHS, BATCH, LR, MOMENTUM = 5, 64, 0.05, 0.9


def time_allreduce(size: int) -> str:
    x = torch.zeros(size // 4)
    repeats = 32 if size <= 16384 else 1
    times = []
    for _ in range(10):
        x.fill_(dist.get_rank())
        dist.barrier()
        began = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(x)
        times.append((time.perf_counter() - began) / repeats * 1e6)
        dist.barrier()
    median = torch.tensor(statistics.median(times[1:]))
    dist.all_reduce(median)
    return f"{median.item() / dist.get_world_size():.2f}"


def load(part: str) -> tuple[Any, Any]:
    def read(name: str, header: int) -> Any:
        with gzip.open(f"{DATA}/{part}-{name}-ubyte.gz") as file:
            return torch.tensor(np.frombuffer(file.read(), np.uint8, offset=header))

    return read("images-idx3", 16).reshape(-1, 784).float(), read("labels-idx1", 8).long()


def wrap(network: Any, method: str) -> Any:
    if method not in ("ddp", "powersgd"):
        return network
    model = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    if method == "powersgd":
        state = powerSGD_hook.PowerSGDState(
            None, matrix_approximation_rank=2, start_powerSGD_iter=2
        )
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


def train(method: str, seed: int) -> str:
    (images, labels), (test_images, test_labels) = load("train"), load("t10k")
    mean, scale = images.mean(0), (images.var(0) + 25**2).rsqrt()
    torch.manual_seed(seed)
    shard = torch.randperm(len(labels)).chunk(dist.get_world_size())[dist.get_rank()]
    images, labels = (images[shard] - mean) * scale, labels[shard]
    layers = [torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)]
    network = torch.nn.Sequential(*layers)
    model = wrap(network, method)
    optimiser = torch.optim.SGD(network.parameters(), LR, MOMENTUM, fused=True)
    period = int(method.split("-")[1]) if method.startswith("periodic") else 0
    averager = averagers.PeriodicModelAverager(period) if period else None
    each = len(labels) // BATCH
    dist.barrier()
    began = time.perf_counter()
    for epoch in range(EPOCHS):
        for step, batch in enumerate(torch.randperm(len(labels)).split(BATCH)[:each], epoch * each):
            optimiser.param_groups[0]["lr"] = LR * (1 - step / (EPOCHS * each))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
            if averager:
                averager.average_parameters(network.parameters())
    if model is network:
        utils.average_parameters(network.parameters(), None)  # type: ignore[arg-type]
    seconds = time.perf_counter() - began
    right = network((test_images - mean) * scale).argmax(1) == test_labels
    return f"test_accuracy={100 * right.float().mean():.2f} train_seconds={seconds:.2f}"


def main() -> None:
    address, what, number = sys.argv[1], sys.argv[2], int(sys.argv[3])
    rank = int(os.environ.get("HEARSAY_RANK") or os.environ["SLURM_PROCID"])
    size = int(os.environ.get("HEARSAY_SIZE") or os.environ["SLURM_STEP_NUM_TASKS"])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=size)
    result = time_allreduce(number) if what == "allreduce" else train(what, number)
    if rank == 0:
        print(result)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
