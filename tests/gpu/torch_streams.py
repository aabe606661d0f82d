"""Checks that `attach` orders Hearsay's work on PyTorch's current stream: torch_streams.py DEVICE

A model is trained twice. The first run waits for the device after every operation. The second
changes to another stream in every step, and keeps that stream busy, so that a gradient or a weight
is stale if Hearsay reads it from any other stream. Both must give the same bits.

One rank is enough, since a compressor and an outer step change its tensors too. On the CPU there
are no streams, and the rest of the check runs. HEARSAY_LIBRARY is tests/gpu-check's build.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch

import hearsay.torch

STEPS = 6
BUSY_CYCLES = 50_000_000  # tens of milliseconds, which is far longer than the host takes
EXPERIMENTS = {
    "gradients": ["algorithm.name=allreduce", "compression.method=sign"],
    "weights": ["algorithm.name=diloco", "algorithm.period=2"],
}


class Streams:
    """What the loop does between its operations: it waits for the device, or makes it late."""

    def __init__(self, device: str, is_late: bool) -> None:
        self._has_streams, self._is_late = device == "cuda", is_late

    @contextmanager
    def another(self) -> Iterator[None]:
        """Orders the two streams as a correct program would, without stopping the host."""
        if not (self._has_streams and self._is_late):
            yield
            return
        outer, inner = torch.cuda.current_stream(), torch.cuda.Stream()
        inner.wait_stream(outer)
        with torch.cuda.stream(inner):
            yield
        outer.wait_stream(inner)

    def pause(self, *unused: object) -> None:
        if self._has_streams and self._is_late:
            torch.cuda._sleep(BUSY_CYCLES)
        elif self._has_streams:
            torch.cuda.synchronize()


def train(device: str, overrides: list[str], is_late: bool) -> torch.Tensor:
    """The model is elementwise, so no library's choice of kernel can change a bit."""
    streams = Streams(device, is_late)
    torch.manual_seed(0)
    model = torch.nn.ParameterList(torch.randn(4096, device=device) for _ in range(3))
    targets = torch.randn(STEPS, 4096, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.register_step_pre_hook(streams.pause)
    run = hearsay.torch.attach(model, optimizer, None, *overrides)
    for target in targets:
        with streams.another():
            optimizer.zero_grad()
            loss = torch.stack([(weight - target).square().sum() for weight in model]).sum()
            streams.pause()
            torch.autograd.backward(loss)
            del loss  # its graph would tie the next step's gradients to this stream
            optimizer.step()
            assert not run.stopped
    with streams.another():
        streams.pause()
        run.finish()
        result = torch.cat([weight.detach() for weight in model]).cpu()
    run.session.close()
    return result


def main() -> None:
    device = sys.argv[1]
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("FAILED: this PyTorch cannot use the GPU. Set PYTHON to one that can")
    ctypes.CDLL(os.environ["HEARSAY_LIBRARY"]).become_only_rank()
    untouched = train(device, ["algorithm.name=none"], is_late=False)
    for name, overrides in EXPERIMENTS.items():
        expected = train(device, overrides, is_late=False)
        if torch.equal(expected, untouched):
            sys.exit(f"FAILED: Hearsay did not change the {name}, so the check would prove nothing")
        if not torch.equal(train(device, overrides, is_late=True), expected):
            sys.exit(f"FAILED: the {name} differ when PyTorch's current stream is late")
        if device == "cuda" and passes_without_stream(device, overrides, expected):
            sys.exit(f"FAILED: the {name} are right on the wrong stream too, so the check is blind")
        print(f"the {name} have the same bits", "on a late stream" if device == "cuda" else "twice")


def passes_without_stream(device: str, overrides: list[str], expected: torch.Tensor) -> bool:
    with mock.patch.object(hearsay.Session, "set_stream"):
        try:
            return torch.equal(train(device, overrides, is_late=True), expected)
        except hearsay.PoisonError:  # memory that has not been written yet may hold a NaN
            return False


if __name__ == "__main__":
    main()
