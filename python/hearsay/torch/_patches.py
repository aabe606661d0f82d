"""Wraps a function of PyTorch's for as long as a run lasts, where PyTorch offers no hook."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """Keeps torch.compile from tracing a hook or a wrapper, and keeps its type for mypy."""
    return cast(Function, torch.compiler.disable(function))


def with_subclasses(base: type) -> set[type]:
    return {base}.union(*map(with_subclasses, base.__subclasses__()))


@contextmanager
def patched(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Within the context, `owner.name(...)` calls `wrapper(original, ...)`.

    If somebody has wrapped the function again meanwhile, the patch stays, and only passes calls on.
    """
    original, is_active = getattr(owner, name), True

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if is_active else original(*args, **kwargs)

    setattr(owner, name, replacement)
    try:
        yield
    finally:
        is_active = False
        if getattr(owner, name) is replacement:
            setattr(owner, name, original)
