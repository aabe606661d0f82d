"""`attach`, and the order of the session's calls in a step.

    backward() returns      after_backward, if gradients are due
    optimizer.step()        mix_models
    run.stopped             end_step, which may save and stop

The step ends that late so that its checkpoint includes `scheduler.step()` and `scaler.update()`.
In a loop that does not read `run.stopped`, it ends when the next step shows itself.
"""

from __future__ import annotations

import atexit
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, overload
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hearsay import ConfigError, Due, Error, Session, UsageError
from hearsay._handle import exits_by_error
from hearsay.torch._gradients import Gradients
from hearsay.torch._model import Model
from hearsay.torch._optimizers import (
    Optimizers,
    check_parameters,
    check_plain_sgd,
    list_optimizers,
    warn_of_untrained,
    warn_of_wrappers,
)
from hearsay.torch._scalers import Scalers
from hearsay.torch._schedulers import Schedulers
from hearsay.torch._state import State, Stateful, check_objects
from hearsay.torch._state_means import showing_state
from hearsay.torch._synchrony import DriftCheck, is_joinable
from hearsay.torch._tensors import has_process_group
from hearsay.torch._workers import protect_workers

if TYPE_CHECKING:
    from hearsay.torch.distributed import Replica

_runs: WeakKeyDictionary[nn.Module, Run] = WeakKeyDictionary()  # by module, until they finish


def attach(
    model: nn.Module,
    optimizer: Optimizer | Sequence[Optimizer],
    config: str | os.PathLike[str] | Session | None,
    *overrides: str,
    state: Mapping[str, Stateful] | None = None,
) -> Run:
    """Makes this process a rank of a run, and resumes from the latest checkpoint if there is one.
    With HEARSAY_JOIN=1 it joins the live run instead, and takes a member's state.

    `model` must be complete and on its device. `optimizer` may be a list. `config` is the path of
    the experiment, None if the overrides ("section.key=value") say it all, or a Session that has
    not started. Checkpoints hold the optimisers, their schedulers, any GradScaler, the global
    random generators, and the objects in `state`.
    """
    if not isinstance(model, nn.Module):
        raise UsageError(f"attach needs a torch.nn.Module, not a {type(model)}")
    optimizers, objects = list_optimizers(optimizer), dict(state or {})
    check_objects(objects)
    replica = _find_replica(model, optimizers)
    module = replica.module if replica else model
    tensors = Model(getattr(module, "_orig_mod", module), replica)  # inside torch.compile's wrapper
    check_parameters(optimizers, tensors)
    if tensors.module in _runs:
        raise UsageError("the model is attached already. Call run.finish() or run.close() first")
    if not isinstance(config, Session):
        session = Session(config, *overrides, *(replica.overrides if replica else ()))
    elif overrides:
        raise UsageError("the session is open already, so give the overrides to hearsay.Session")
    else:
        session = config
    with ExitStack() as on_error:
        on_error.enter_context(session)
        _check_replica(session, replica)
        if session.get_string("checkpoint.directory", None) or is_joinable(session):
            warn_of_wrappers(optimizer, objects.values())
        run = Run(session, model, tensors, optimizers, replica, objects)
        on_error.pop_all()
    return run


def _find_replica(model: nn.Module, optimizers: list[Optimizer]) -> Replica | None:
    if not has_process_group():
        return None
    from hearsay.torch import distributed

    return [distributed.find(model, optimizer) for optimizer in optimizers][0]


def _check_replica(session: Session, replica: Replica | None) -> None:
    if replica:
        replica.check(session)
    elif session.get_bool("topology.external", False) and len(session.replica()) > 1:
        raise ConfigError(
            "topology.external is yes, but the model is under neither DistributedDataParallel nor "
            "fully_shard, so nothing would average its gradients within the replica"
        )
    if session.get_bool("topology.sharded", False):
        raise ConfigError(
            "topology.sharded is yes, but a PyTorch optimiser updates whole parameters. To divide "
            "the optimiser's state among a replica's ranks, use fully_shard"
        )


def _entry_points(module: nn.Module) -> set[nn.Module]:
    """The modules that a loop calls. A container such as nn.ModuleDict has no forward pass."""
    if type(module).forward is not nn.Module.forward:
        return {module}
    return {module}.union(*map(_entry_points, module.children()))


def _before_forward(module: nn.Module, inputs: object) -> None:
    """It is no method, so that the model can be copied or pickled while it has this hook."""
    if not torch.compiler.is_compiling() and torch.is_grad_enabled() and module in _runs:
        _runs[module]._before_forward()


class Run:
    """One rank's part in a run, as `attach` returns it. As a context manager, it closes."""

    def __init__(
        self,
        session: Session,
        outermost: nn.Module,
        model: Model,
        optimizers: list[Optimizer],
        replica: Replica | None,
        objects: Mapping[str, Stateful],
    ) -> None:
        self.session = session
        self.rank, self.size, self.is_joiner = session.rank, session.size, session.is_joiner
        ranks = session.replica()
        self.replica, self.replicas = ranks[0] // len(ranks), self.size // len(ranks)
        self._entry_points, self._model = _entry_points(outermost), model

        self._has_loop_begun = self._has_updated = self._has_ended_a_step = False
        self._awaits_end = False  # the step has had its mix_models, and not its end_step
        self._may_save = False  # in that end_step
        self._needs_state = False  # the next mix_models does
        self._is_stopped = self._is_finished = self._is_evaluating = False
        self._forward_hooks = ExitStack()
        self._final_versions: list[int] = []
        self._needs_plain_sgd = session.get_string("algorithm.name", "").lower() == "quasi_global"

        schedulers = Schedulers(optimizers, list(objects.values()))
        if self.is_joiner and any("initial_lr" in o.param_groups[0] for o in optimizers):
            schedulers.search()  # a scheduler has left that key, and no member waits yet
        model.start(session)
        self._state = State(session, model, optimizers, objects, schedulers)
        self._drift = DriftCheck(session, model)
        self._gradients = Gradients(session, model, replica, self._before_gradients)
        self._optimizers = Optimizers(
            optimizers, model, self._gradients, self._before_update, self._after_update
        )
        self._scalers = Scalers(self._optimizers, self._gradients, self._state.keep_scaler)
        with ExitStack() as hooks:
            atexit.register(self._at_exit)
            hooks.callback(atexit.unregister, self._at_exit)
            hooks.callback(self._forward_hooks.close)
            hooks.callback(self._gradients.remove_hooks)
            hooks.enter_context(self._optimizers.watch())
            hooks.enter_context(self._scalers.watch())
            hooks.enter_context(schedulers.watch())
            if session.get_bool("checkpoint.preemptible", False):
                hooks.enter_context(protect_workers())
            for module in {*self._entry_points, model.module}:
                _runs[module] = self
                hooks.callback(_runs.pop, module, None)
            self._expect(session.due())
            self._hooks = hooks.pop_all()

    # ---- The loop ----

    @property
    def steps_done(self) -> int:
        """The updates so far, those of the resumed run and those that a scaler skipped included.

        The first reading marks the start of a resumed loop: it restores the random generators once
        more, and any scheduler that was made after attach.
        """
        self._begin_loop()
        return self.session.steps_done

    @property
    def work_done(self) -> int:
        """The sum, over the steps done, of the ranks that the run had at each step. It is the same
        on all ranks, so it may bound the loop, whose start it marks as `steps_done` does."""
        self._begin_loop()
        return self.session.work_done

    def alive(self) -> list[int]:
        """Returns the run's members, as far as this rank knows."""
        return self.session.alive()

    def _begin_loop(self) -> None:
        if not self._has_loop_begun:
            self._has_loop_begun = True
            self._state.begin_loop()

    @property
    def stopped(self) -> bool:
        """Whether the ranks have saved and stopped, as on a pre-emption.

        Read it last in every step. That ends the step, and takes its checkpoint if one is due.
        """
        if not self._is_evaluating:
            self._end_step()
        return self._is_stopped

    def set_step_weight(self, weight: float | Tensor) -> None:
        """Gives this rank's weight under algorithm.weighted, such as the samples in its batch. Call
        it before the step's backward pass. It holds until the next call."""
        self._gradients.set_weight(_number(weight))

    def no_sync(self) -> AbstractContextManager[None]:
        """Backward passes within this context only accumulate, as under DistributedDataParallel."""
        return self._gradients.no_sync()

    def finish(self) -> bool:
        """Waits for the other ranks, gives all the same model, and removes the hooks.

        Returns True if the run has stopped instead. `average`, `log` and the session's collectives
        work until `close`.
        """
        if self._is_evaluating:
            raise UsageError("run.finish() was called inside run.evaluation()")
        if not self._is_finished:
            if self._gradients.is_averaged and self.replicas < self.size:
                self._after_update()  # a replica awaits the update that follows its mean
            self._end_step()
            if not self._is_stopped:
                self._model.refresh()
                with self._gradients.replaced_by_scratch(), self._state.saving():
                    self._is_stopped = self.session.finish()
            self._is_finished, self._final_versions = True, self._model.versions()
            self._hooks.close()
        elif self._model.versions() != self._final_versions:
            warnings.warn(
                "the model has changed since an earlier run.finish(), after which the ranks no "
                "longer communicate. Call it once, after the last epoch",
                stacklevel=2,
            )
        return self._is_stopped

    def close(self) -> None:
        """Ends an open step, removes the hooks and closes the session, as the exit does too."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if not error or (isinstance(error, SystemExit) and not error.code):
                self._save_last_step()
        finally:
            self._hooks.close()
            self.session.__exit__(kind, error, traceback)

    def _at_exit(self) -> None:
        if not exits_by_error():
            self._save_last_step()

    def _save_last_step(self) -> None:
        """A loop that does not read `stopped` leaves its last step open, with its checkpoint still
        due. Closing raises nothing, since the program may be handling the session's failure."""
        if self._may_save and not self._is_evaluating:
            with suppress(Error):
                self._end_step()

    # ---- Looking at the run ----

    @contextmanager
    def evaluation(self) -> Iterator[None]:
        """Within the context the model is the mean of the ranks' models. Every rank enters it at
        the same step. It changes neither the model's mode nor the gradient mode."""
        if self._is_stopped:
            raise UsageError(
                "the run has stopped, so the ranks cannot take the mean model. Evaluate only if "
                "not run.stopped"
            )
        if self._is_finished:
            yield  # every rank has the mean already
            return
        self._model.refresh()
        self.session.begin_evaluation()
        self._is_evaluating = True
        torch.clear_autocast_cache()  # of weights that have changed behind autocast's back
        try:
            with self._gradients.no_sync():
                yield
        finally:
            self._is_evaluating = False
            self._model.refresh()
            self.session.end_evaluation()
            if self._awaits_end and self._may_save:
                self._state.note_update()
            torch.clear_autocast_cache()

    @overload
    def average(self, value: float | Tensor) -> float: ...

    @overload
    def average(self, value: Sequence[float | Tensor]) -> list[float]: ...

    def average(self, value: Any) -> float | list[float]:
        """Returns the mean over the ranks of a number, or of each in a sequence. Every rank that is
        still training calls it. For whole tensors there is `run.session.allreduce`."""
        if isinstance(value, Sequence):
            return self.session.average(map(_number, value))
        return self.session.average([_number(value)])[0]

    def log(self, name: str, value: float | Tensor) -> None:
        """Adds a number to this rank's metrics, if run.output is set."""
        self.session.log(name, _number(value))

    # ---- What the hooks call ----

    def _before_forward(self) -> None:
        if not self._is_evaluating:
            self._end_step(is_late=True)

    def _begin_step(self) -> None:
        self._has_loop_begun = True
        if self._is_evaluating:
            raise UsageError("optimizer.step() was called inside run.evaluation()")
        self._end_step(is_late=True)
        if self._is_stopped:
            raise UsageError(
                f"the run stopped after step {self.session.steps_done}, so the ranks no longer "
                "communicate. Leave the loop when run.stopped is true"
            )

    def _before_gradients(self) -> None:
        self._begin_step()
        scaler = self._scalers.latest
        if scaler and self._gradients.are_due and not self._gradients.is_averaged:
            self.session.set_loss_scale(scaler.get_scale())

    def _before_update(self) -> None:
        self._begin_step()
        if self._needs_plain_sgd:  # in every step, since a scheduler may part the rates later
            check_plain_sgd(self._optimizers.members)
        self._state.warn_if_scheduled_late()
        if not self._has_updated:
            self._has_updated = True
            self._state.restore_schedulers()
            self._model.warn_if_overwritten()
            warn_of_untrained(self._optimizers.members, self._model)

    def _expect(self, due: Due) -> None:
        self._needs_state = Due.STATE in due
        self._gradients.expect(due)

    def _after_update(self) -> None:
        if not self._gradients.is_averaged:  # the optimiser did not call its closure
            self._gradients.complete()
        self._model.refresh()
        if self._needs_state:
            with showing_state(self.session, self._optimizers.members):
                self.session.mix_models(self._optimizers.learning_rate())
        else:
            self.session.mix_models(self._optimizers.learning_rate())
        self._drift.after_update()
        due = self.session.due()
        self._awaits_end, self._may_save = True, Due.CHECKPOINT in due
        self._expect(due)
        if self._may_save:  # before the next forward pass can change a buffer
            self._state.note_update()
            for module in self._entry_points:
                self._forward_hooks.enter_context(module.register_forward_pre_hook(_before_forward))

    def _end_step(self, is_late: bool = False) -> None:
        if not self._awaits_end:
            return
        if not self._has_ended_a_step:
            self._state.after_first_step()
            self._has_ended_a_step = True
        if self._may_save:
            self._forward_hooks.close()
            with self._state.saving(is_late, ends_step=True):
                self._is_stopped = self.session.end_step()
        else:
            self._is_stopped = self.session.end_step()
        self._awaits_end = False


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)
