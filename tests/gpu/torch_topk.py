"""Prints the median milliseconds of torch.topk for the top 1%: torch_topk.py DEVICE COUNT

It gets its easiest form: the magnitudes are ready, and the result need not be sorted.
"""

import statistics
import sys
import time

import torch

TURNS = 9


def main() -> None:
    device, count = sys.argv[1], int(sys.argv[2])
    sizes = torch.randn(count, device=device).abs()
    times = []
    for _ in range(1 + TURNS):
        began = time.perf_counter()
        torch.topk(sizes, count // 100, sorted=False)
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - began) * 1e3)
    print(f"{statistics.median(times[1:]):.4f}")  # the first turn warms up


if __name__ == "__main__":
    main()
