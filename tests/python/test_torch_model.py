"""attach follows what a loop does to its model, or says what it cannot follow."""

import copy
import json
import pickle
import signal
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.optim.optimizer import _global_optimizer_pre_hooks
from torch_models import Everything, batch_of, largest_difference, linear, tiny_step

import hearsay
import hearsay.torch

LOCAL_SGD = "algorithm.name=local_sgd", "run.log=warning"
ALLREDUCE = "algorithm.name=allreduce", "run.log=warning"


def test_rounds_reach_tensors_that_have_moved(launch):
    def program(rank):
        model = nn.Sequential(nn.Conv2d(2, 2, 2), nn.BatchNorm2d(2))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with hearsay.torch.attach(model, optimizer, None, *LOCAL_SGD):
            weight = model[0].weight.detach().clone()
            model.to(memory_format=torch.channels_last)
            optimizer.step()
            model[0].weight.data = model[0].weight.data + 2 * rank
            model[1].running_var = torch.full((2,), 1.0 + 4 * rank)
            optimizer.step()
            torch.testing.assert_close(model[0].weight, weight + 1)
            return model[1].running_var.tolist()

    assert launch(program, 2) == [[3, 3]] * 2


def test_a_parameter_may_be_frozen_and_unfrozen_after_attach(launch):
    def program(rank):
        model = nn.ModuleList([linear()[0], linear()[0]])
        optimizer = torch.optim.SGD(model[0].parameters(), 1)
        with hearsay.torch.attach(model, optimizer, None, *ALLREDUCE):
            model[1].requires_grad_(False)
            for step in range(5):
                if step == 2:
                    optimizer.add_param_group({"params": model[1].requires_grad_().parameters()})
                model[0].requires_grad_(step < 4)
                optimizer.zero_grad()
                sum(part(torch.full((2,), 2.0 * rank)) for part in model).backward()
                optimizer.step()
        return [part.weight[0, 0].item() for part in model]

    assert launch(program, 2) == [[-4, -3]] * 2


def test_a_step_that_one_rank_skips_keeps_the_rounds_together(launch):
    def program(rank, fused):
        model, _ = linear()
        optimizer = torch.optim.SGD(model.parameters(), 1, fused=fused)
        scaler = torch.amp.GradScaler("cpu")
        with hearsay.torch.attach(model, optimizer, None, *LOCAL_SGD) as run:
            for value in (2.0, float("inf") if rank else 2.0, 2.0):
                optimizer.zero_grad()
                scaler.scale(model(torch.full((2,), value)).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
            return model.weight[0, 0].item(), run.steps_done

    assert launch(lambda rank: [program(rank, f) for f in (False, True)], 2) == [[(-5, 3)] * 2] * 2


def test_evaluation_averaging_and_logging(launch):
    def program(rank):
        model, optimizer = linear(lr=1)
        overrides = "algorithm.period=9", "run.output=out"
        with hearsay.torch.attach(model, optimizer, None, *LOCAL_SGD, *overrides) as run:
            tiny_step(model, optimizer, 2.0 * rank)
            with torch.autocast("cpu"):
                outputs = [model(torch.ones(2))]
                with run.evaluation():
                    outputs.append(model(torch.ones(2)))
                    with pytest.raises(hearsay.UsageError, match="inside run.evaluation"):
                        optimizer.step()
                outputs.append(model(torch.ones(2)))
            run.log("validation", run.average(outputs[0]))
            run.finish()
            with run.evaluation():
                outputs.append(model(torch.ones(2)))
            return [output.item() for output in outputs], run.average([rank, outputs[0]])

    assert launch(program, 2) == [([0, -2, 0, -2], [0.5, -2]), ([-4, -2, -4, -2], [0.5, -2])]
    [metrics] = Path("out").rglob("metrics.1.jsonl")
    records = [json.loads(line) for line in metrics.read_text().splitlines()]
    assert [r["value"] for r in records if r.get("name") == "validation"] == [-2]


def test_a_compiled_model_trains_as_a_plain_one_and_is_compiled_once(launch):
    def train(rank, compiles):
        graphs = []
        backend = torch._dynamo.lookup_backend("aot_eager")

        def compiled(model):
            torch.compiler.reset()
            count = lambda graph, inputs: (graphs.append(graph), backend(graph, inputs))[1]  # noqa: E731
            return torch.compile(model, backend=count, fullgraph=True)

        torch.manual_seed(0)
        plain = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        optimizer = torch.optim.SGD(plain.parameters(), 0.1)
        model = compiled(plain) if compiles == "before" else plain
        overrides = f"checkpoint.directory={compiles}", "checkpoint.every=2"
        with hearsay.torch.attach(model, optimizer, None, *ALLREDUCE, *overrides) as run:
            model = compiled(plain) if compiles == "after" else model
            for step in range(5):
                tiny_step(model, optimizer, 1.0 + rank + step)
            run.finish()
        assert len(graphs) == (compiles != "never")
        return plain.state_dict()

    def program(rank):
        expected = train(rank, "never")
        return [largest_difference(train(rank, when), expected) for when in ("before", "after")]

    assert launch(program, 2) == [[0, 0]] * 2
    assert b"_orig_mod" not in Path("before/step-000000005/rank-0.safetensors").read_bytes()


def test_a_step_inside_a_step_counts_once(launch):
    class Halving(torch.optim.SGD):
        def step(self, closure=None):
            super().step(closure)
            self.param_groups[0]["params"][0].data /= 2

    def program(rank):
        model, _ = linear()  # which also gives SGD's own step its hooks
        optimizer = Halving(model.parameters(), 1)
        with hearsay.torch.attach(model, optimizer, None, *LOCAL_SGD) as run:
            with pytest.raises(ZeroDivisionError):
                optimizer.step(lambda: 1 / 0)
            tiny_step(model, optimizer, 4.0 * rank)
            return run.steps_done, model.weight[0, 0].item()

    assert launch(program, 2) == [(1, -1)] * 2


def test_the_model_can_be_copied_and_nothing_is_left_behind(launch):
    def hooks():
        return (
            dict(vars(torch.amp.GradScaler)),
            torch.utils.data.dataloader._MultiProcessingDataLoaderIter.__init__,
            len(_global_optimizer_pre_hooks),
            signal.getsignal(signal.SIGTERM),
        )

    def program(rank):
        model, optimizer = linear()
        before = hooks()
        overrides = "checkpoint.directory=ckpt", "checkpoint.every=1", "checkpoint.preemptible=yes"
        with hearsay.Session(None, *ALLREDUCE, *overrides) as session:
            run = hearsay.torch.attach(model, optimizer, session)
            tiny_step(model, optimizer)
            for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
                tiny_step(twin, torch.optim.SGD(twin.parameters()))
            assert not run.finish()
            tiny_step(model, optimizer)
            assert run.steps_done == 1
        assert hooks() == before
        assert not model._forward_pre_hooks and not model.weight._post_accumulate_grad_hooks

    launch(program, 1)


# ---- What attach refuses ----


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


def attach(model, optimizer=None, *overrides, **options):
    return hearsay.torch.attach(
        model, optimizer or sgd(model), None, *ALLREDUCE, *overrides, **options
    )


REFUSED_AT_ATTACH = {
    "needs a torch.nn.Module": lambda: attach([], linear()[1]),
    "needs a torch.optim.Optimizer": lambda: attach(linear()[0], "sgd"),
    "each only once": lambda: attach((pair := linear())[0], [pair[1]] * 2),
    "not in the model": lambda: attach(linear()[0], linear()[1]),
    "'weight' is of torch.float64": lambda: attach(linear()[0].double()),
    "'weight' is of torch.complex64": lambda: attach(nn.Linear(1, 1, dtype=torch.complex64)),
    "'weight' is on the device 'meta'": lambda: attach(nn.Linear(1, 1, device="meta")),
    "'weight' is not initialised": lambda: attach(nn.LazyLinear(1)),
    "no parameter of the model requires": lambda: attach(linear()[0].requires_grad_(False)),
    "lacks the method state_dict": lambda: attach(*linear(), state={"count": 3}),
    "use fully_shard": lambda: attach(
        *linear(), "topology.sharded=yes", "topology.replica_size=all"
    ),
}


def test_attach_refuses_what_it_cannot_train(launch):
    def program(rank):
        for message, call in REFUSED_AT_ATTACH.items():
            with pytest.raises(hearsay.Error, match=message):
                call()
        model, optimizer = linear()
        with attach(model, optimizer), pytest.raises(hearsay.UsageError, match="attached already"):
            attach(model, optimizer)

    launch(program, 1)


def test_nothing_may_be_left_to_average_within_a_replica(launch):
    def program(rank):
        with pytest.raises(hearsay.ConfigError, match="nothing would average its gradients"):
            attach(*linear(), "topology.replica_size=2", "topology.external=yes")

    launch(program, 2)


def fail_a_backward_pass(model, optimizer):
    def fail(gradient):
        raise MemoryError

    with pytest.raises(MemoryError), model.embedding.weight.register_hook(fail):
        model(*batch_of(0, 0)).backward()


class Unsaveable(nn.Module):
    def state_dict(self):
        return {"inner": [print]}


REFUSED_LATER = {
    "'base.weight' was frozen at attach": lambda m, o: m.base.requires_grad_(),
    "is now torch.bfloat16": lambda m, o: m.to(torch.bfloat16),
    "'is_valid' was torch.bool \\[4\\]": lambda m, o: setattr(m, "is_valid", torch.ones(5) > 0),
    "'spare.bias' was replaced or removed": lambda m, o: setattr(m.spare, "bias", None),
    "'head.weight' was tied": lambda m, o: setattr(m.head, "weight", copy.deepcopy(m.head.weight)),
    "'extra.weight' became part of the model": lambda m, o: m.add_module("extra", linear()[0]),
    "not in the model at attach": lambda m, o: o.add_param_group({"params": linear()[0].weight}),
    "attach was not given updates 'spare.weight'": lambda m, o: sgd(m.spare).step(),
    "changed while it was being sent": fail_a_backward_pass,
}


def test_changes_that_attach_cannot_follow_are_errors(launch):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(*batch_of(0, 0)).backward()
        optimizer.step()

    def program(rank):
        for message, change in REFUSED_LATER.items():
            model = Everything()
            optimizer = sgd(model)
            with attach(model, optimizer) as run:
                step(model, optimizer)
                with pytest.raises(hearsay.UsageError, match=message):
                    change(model, optimizer)
                    step(model, optimizer)
                    run.finish()

        model = nn.Embedding(2, 2, sparse=True)
        with attach(model), pytest.raises(hearsay.UsageError, match="has a sparse gradient"):
            model(torch.tensor(0)).sum().backward()

        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        optimizers = [sgd(layer) for layer in model]
        with attach(model, optimizers), pytest.raises(hearsay.UsageError, match="0 steps again"):
            for _ in range(2):
                tiny_step(model, optimizers[0])

    launch(program, 1)


def test_state_that_cannot_be_saved_is_refused_in_the_first_step(launch):
    def program(rank):
        model, optimizer = linear()
        with attach(model, optimizer, "checkpoint.directory=a", state={"x": Unsaveable()}) as run:
            tiny_step(model, optimizer)
            with pytest.raises(hearsay.UsageError, match="cannot save 'state.x/inner/0'"):
                assert run.stopped

        twins = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9) for _ in range(2)]
        with attach(model, optimizer, "checkpoint.directory=b") as run:
            tiny_step(model, optimizer)
            with pytest.raises(hearsay.UsageError, match="two schedulers of one class"):
                assert run.stopped
        with attach(model, optimizer, "checkpoint.directory=c", state={"x": twins[0]}) as run:
            tiny_step(model, optimizer)
            assert not run.stopped

    launch(program, 1)


def test_habits_that_may_be_mistakes_get_warnings(launch):
    def program(rank):
        model = Everything()
        optimizer = sgd(model.expert)
        state = {"loader": nn.Identity()}
        overrides = "checkpoint.directory=ckpt", "checkpoint.every=1"
        with attach(model, optimizer, *overrides, state=state) as run, pytest.warns() as warned:
            model.load_state_dict(Everything().state_dict())
            for _ in range(2):
                optimizer.step()
            run.finish()
        return "\n".join(str(warning.message) for warning in warned)

    [messages] = launch(program, 1)
    for part in ("changed after attach", "in no optimiser", "is frozen, and", "not read run.stop"):
        assert part in messages


def test_calls_after_the_end_of_a_run_say_what_is_wrong(launch):
    def program(rank):
        model, optimizer = linear()
        with pytest.raises(hearsay.UsageError, match="is a dict, where a string or path belongs"):
            hearsay.torch.attach(model, optimizer, {"algorithm.name": "diloco"})
        with hearsay.torch.attach(model, optimizer, None, "algorithm.name=diloco") as run:
            run.finish()
            tiny_step(model, optimizer)
            with pytest.warns(UserWarning, match="changed since an earlier run.finish"):
                run.finish()
        with hearsay.torch.attach(model, optimizer, None, "algorithm.name=diloco") as run:
            run.session.request_stop()
            while not run.stopped:
                tiny_step(model, optimizer)
            with pytest.raises(hearsay.UsageError, match="only if not run.stopped"):
                run.evaluation().__enter__()

    launch(program, 1)
