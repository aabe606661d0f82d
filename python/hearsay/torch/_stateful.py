"""`state_dict` and `load_state_dict` for what lacks them, or has ones that lose something."""

from __future__ import annotations

import random
import sys
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hearsay import MismatchError
from hearsay.torch._encoding import Slice
from hearsay.torch._model import Model

# ---- Random generators ----


class Generators:
    """The global generators of PyTorch, Python and NumPy."""

    def __init__(self, rank: int, gpu: torch.device | None) -> None:
        self._rank, self._gpu = rank, gpu

    def state_dict(self) -> dict[str, Any]:
        state = {"rank": self._rank, "python": random.getstate(), "cpu": torch.get_rng_state()}
        if self._gpu:
            state["cuda"] = torch.cuda.get_rng_state(self._gpu)
        if "numpy.random" in sys.modules:
            state["numpy"] = sys.modules["numpy.random"].get_state(legacy=False)
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """On more ranks than before, two ranks read one shard. They must not draw alike."""
        if state["rank"] != self._rank:
            return
        random.setstate(state["python"])
        torch.set_rng_state(state["cpu"])
        if self._gpu and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"], self._gpu)
        if "numpy" in state:
            import numpy

            numpy.random.set_state(state["numpy"])


# ---- Optimisers ----


def settings_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Returns a copy of each group's learning rate and other settings."""
    return [
        {
            key: value.clone() if isinstance(value, Tensor) else value
            for key, value in group.items()
            if key not in ("params", "param_names")
        }
        for group in optimizer.param_groups
    ]


class OptimizerState:
    """Adds the parameters' names, since the optimiser's own state refers to them by position."""

    def __init__(self, optimizer: Optimizer, model: Model) -> None:
        self._optimizer, self._model = optimizer, model
        self._at_attach = settings_of(optimizer)

    def _names(self) -> list[list[str]]:
        names = {id(entry.tensor): entry.name for entry in self._model.entries}
        return [[names[id(p)] for p in group["params"]] for group in self._optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        return {
            **self._optimizer.state_dict(),
            "class": type(self._optimizer).__name__,
            "names": self._names(),
            "at_attach": self._at_attach,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved_class, own_class = state.pop("class"), type(self._optimizer).__name__
        if saved_class != own_class:
            raise MismatchError(
                f"the checkpoint has the state of {saved_class}, but the optimiser is {own_class}. "
                "To keep only the model, export it and set checkpoint.init_from"
            )
        self._match_groups(state.pop("names"), state["param_groups"])
        for old, new in zip(state.pop("at_attach"), self._at_attach, strict=False):
            warn_of_changes("the optimiser", old, new)
        parameters = [p for group in self._optimizer.param_groups for p in group["params"]]
        indices = [i for group in state["param_groups"] for i in group["params"]]
        saved = {
            index: (parameter, state["state"][index])
            for index, parameter in zip(indices, parameters, strict=True)
            if isinstance(state["state"].get(index), dict)
        }
        for parameter, values in saved.values():
            _place_slices(values, parameter)
        self._optimizer.load_state_dict(state)
        for parameter, values in saved.values():
            _undo_rounding(self._optimizer.state[parameter], values)

    def _match_groups(self, saved: list[list[str]], groups: list[dict[str, Any]]) -> None:
        """Adds the groups that the program had added after attach."""
        own = self._names()
        if own != saved[: len(own)]:
            raise MismatchError(
                "the optimiser's parameter groups are not those in the checkpoint: "
                + _first_difference(own, saved)
            )
        tensors = {entry.name: entry.tensor for entry in self._model.entries}
        for names, group in list(zip(saved, groups, strict=True))[len(own) :]:
            parameters: list[Any] = [tensors[name] for name in names]
            if "param_names" in group:
                parameters = list(zip(group["param_names"], parameters, strict=True))
            settings = {key: value for key, value in group.items() if key != "param_names"}
            self._optimizer.add_param_group(settings | {"params": parameters})


def warn_of_changes(owner: str, old: dict[str, Any], new: dict[str, Any]) -> None:
    for key in sorted(old.keys() & new.keys()):
        if repr(old[key]) != repr(new[key]):
            warnings.warn(
                f"{owner}'s '{key}' is {new[key]}, but was {old[key]} in the run that is resumed, "
                "and the checkpoint's value wins. To change it, set it after you first read "
                "run.steps_done. A scheduler keeps its own learning rates, in `base_lrs`",
                stacklevel=2,
            )


def _first_difference(own: list[list[str]], saved: list[list[str]]) -> str:
    for number, (ours, theirs) in enumerate(zip(own, saved, strict=False)):
        for a, b in zip([*ours, None], [*theirs, None], strict=False):
            if a != b:
                return f"group {number} has {a!r} where the checkpoint has {b!r}"
    return f"it has {len(own)} groups, and the checkpoint {len(saved)}"


def _place_slices(values: dict[str, Any], parameter: Tensor) -> None:
    for key, value in values.items():
        if isinstance(value, Slice):
            from hearsay.torch import distributed

            values[key] = distributed.like(value.part, parameter)


def _undo_rounding(loaded: dict[str, Any], saved: dict[str, Any]) -> None:
    """PyTorch casts loaded state to the parameter's type, which may have only 16 bits."""
    for key, value in saved.items():
        cast = loaded.get(key)
        if isinstance(value, Tensor) and isinstance(cast, Tensor) and cast.dtype != value.dtype:
            loaded[key] = value.to(cast.device)


# ---- The model ----


class ModelState:
    """What the model has besides tensors: modules' extra state, and which parameters are frozen."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._extras = {
            name.replace("_orig_mod.", ""): module
            for name, module in model.module.named_modules()
            if type(module).get_extra_state is not nn.Module.get_extra_state
        }
        self._saved_frozen: list[str] | None = None

    def _frozen(self) -> list[str]:
        return [entry.name for entry in self._model.trained if not entry.tensor.requires_grad]

    def state_dict(self) -> dict[str, Any]:
        extras = {name: module.get_extra_state() for name, module in self._extras.items()}
        return {"extras": extras, "frozen": self._frozen()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._extras.keys() & state["extras"].keys():
            self._extras[name].set_extra_state(state["extras"][name])
        self._saved_frozen = state["frozen"]

    def warn_if_frozen_differently(self) -> None:
        """A program that freezes at `step == 100` does not do so again when it resumes at 200."""
        if self._saved_frozen is not None:
            for name in sorted(set(self._saved_frozen) ^ set(self._frozen()))[:1]:
                was = "frozen" if name in self._saved_frozen else "trained"
                warnings.warn(
                    f"'{name}' was {was} when the checkpoint was saved, and is not now. A "
                    "checkpoint does not restore requires_grad, so set it from run.steps_done",
                    stacklevel=2,
                )
