"""Hearsay in an ordinary PyTorch training loop.

    run = hearsay.torch.attach(model, optimizer, "experiment.ini", *overrides)
    for step in range(run.steps_done, steps):
        optimizer.zero_grad()
        loss(model(batch)).backward()  # any mean of the gradients is complete on return
        optimizer.step()               # rounds happen here
        if run.stopped:
            break
    run.finish()

docs/pytorch.md is the manual.
"""

from hearsay.torch._run import Run, attach
from hearsay.torch._state import Stateful

__all__ = ["Run", "Stateful", "attach"]
