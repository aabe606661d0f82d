"""Runs each block of Python in the README and the Python pages, by itself, on two ranks."""

import re
from pathlib import Path

import pytest
import torch
import transformers

import hearsay.torch
import hearsay.transformers

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "docs/python.md", "docs/pytorch.md"]  # see also test_replicas.py
BLOCKS = {
    f"{page}:{found.string.count(chr(10), 0, found.start()) + 1}": found[1]
    for page in PAGES
    for found in re.finditer(r"^```python\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
}


def context(block):
    """The names that a reader is taken to have."""
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.AdamW(model.parameters())
    batch, tokens = torch.randn(2, 4), torch.arange(4)
    gpt = transformers.GPT2Config(vocab_size=4, n_positions=4, n_embd=4, n_layer=1, n_head=1)
    names = {"torch": torch, "hearsay": hearsay, "model": model, "optimizer": optimizer}
    names |= {"batch": batch, "loader": [batch] * 4, "steps": 4, "overrides": []}
    names["loss"] = lambda output: output.square().mean()
    names["scheduler"] = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    names["scaler"] = torch.amp.GradScaler("cpu")
    names["language_model"] = transformers.GPT2LMHeadModel(gpt)
    names["dataset"] = [{"input_ids": tokens, "labels": tokens}] * 4
    if "run." in block and "attach(" not in block:
        names["run"] = hearsay.torch.attach(model, optimizer, "experiment.ini")
    return names


@pytest.mark.parametrize("place", BLOCKS)
def test_the_block_runs(launch, place):
    Path("experiment.ini").write_text("[algorithm]\nname = diloco\nperiod = 2\n")
    block = BLOCKS[place]
    launch(lambda rank: exec(compile(block, place, "exec"), context(block)), 2)
