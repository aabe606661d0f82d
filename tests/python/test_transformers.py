"""`hearsay.transformers.attach`, with a real Trainer and a tiny random GPT-2."""

import os
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import hearsay.transformers

DILOCO = ["algorithm.name=diloco", "algorithm.period=3"]
# A sample's first token is its number.
TOKENS = torch.randint(32, (24, 6), generator=torch.Generator().manual_seed(0))
TOKENS[:, 0] = torch.arange(24)
SAMPLES = [{"input_ids": row, "labels": row} for row in TOKENS]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(SAMPLES[:23])


def make_trainer(data=SAMPLES, dropout=0.0, **settings):
    """`trainer.seen` lists the samples of each micro-batch."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 6, "n_embd": 8, "n_layer": 1, "n_head": 2}
    rates = {"resid_pdrop": dropout, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    model = GPT2LMHeadModel(GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0))
    defaults = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.05,
        "warmup_steps": 2,
        "max_grad_norm": 0.5,
        "save_strategy": "no",
        "dataloader_pin_memory": False,
    }
    args = TrainingArguments("out", **defaults | settings)
    trainer = Trainer(model, args, train_dataset=data, eval_dataset=SAMPLES[:4])
    trainer.seen = []

    def note(module, inputs, keywords):
        if module.training:
            trainer.seen.append(keywords["input_ids"][:, 0].tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    return trainer


def outcome(trainer):
    history = trainer.state.log_history
    return SimpleNamespace(
        weights=torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach(),
        seen=trainer.seen,
        norms=[entry["grad_norm"] for entry in history if "grad_norm" in entry],
        evaluations=[entry["eval_loss"] for entry in history if "eval_loss" in entry],
    )


def test_allreduce_matches_one_trainer_with_twice_the_batch(launch):
    settings = {"optim": "sgd", "train_sampling_strategy": "sequential", "logging_steps": 1}

    def alone(rank):
        trainer = make_trainer(per_device_train_batch_size=4, **settings)
        trainer.train()
        return outcome(trainer)

    def program(rank):
        trainer = make_trainer(**settings, save_strategy="steps", save_steps=2)
        run = hearsay.transformers.attach(trainer, None, "algorithm.name=allreduce", "run.output=m")
        run.session.average_gradients = None  # accumulation must not average twice
        trainer.train()
        trainer.save_model(f"saved-by-{rank}")
        return outcome(trainer)

    (expected,) = launch(alone, 1)
    assert min(expected.norms) > 0.5, "every step is to be clipped"
    ranks = launch.run(program, 2)
    for number, rank in enumerate(ranks):
        assert rank.status == 0, rank.output
        torch.testing.assert_close(rank.result.weights, expected.weights, rtol=0, atol=1e-5)
        assert rank.result.norms == pytest.approx(expected.norms, rel=1e-4)
        assert rank.result.seen == [batch[number::2] for batch in expected.seen]
        assert ("Trainer's own checkpoints are off" in rank.output) == (number == 0)
        assert ("train_runtime" in rank.output) == (number == 0)
        assert Path(f"saved-by-{number}").exists() == (number == 0)
        assert "grad_norm" in Path(f"m/metrics.{number}.jsonl").read_text()
    assert not os.listdir("out")


class Interrupter(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            self.action()


def test_a_run_resumes_to_the_same_bits_and_the_same_place_in_the_data(launch):
    """An epoch of 21 samples has three steps, and the last has a short micro-batch."""

    def program(rank, folder, stop_at=None, kill_at=None):
        evaluation = {"eval_strategy": "steps", "eval_steps": 2}
        trainer = make_trainer(SAMPLES[:21], dropout=0.2, max_steps=14, **evaluation)
        saving = [f"checkpoint.directory={folder}", "checkpoint.every=3"]
        run = hearsay.transformers.attach(trainer, None, *DILOCO, *saving)
        first = run.steps_done

        def die():
            launch.await_file(f"{folder}/step-{kill_at - 1:09}")
            os.kill(os.getpid(), signal.SIGKILL)

        trainer.add_callback(Interrupter(stop_at, run.session.request_stop))
        trainer.add_callback(Interrupter(kill_at, die))
        trainer.train()
        return outcome(trainer), first, run.steps_done, run.stopped

    whole = [result[0] for result in launch(program, 2, "whole")]
    first_epoch = [sum(run.seen[:6], []) for run in whole]
    assert sorted(first_epoch[0] + first_epoch[1]) == [0, *range(21)]
    assert whole[0].seen[:6] != whole[0].seen[6:12]
    assert whole[0].evaluations == whole[1].evaluations and len(whole[0].evaluations) == 7

    _, _, stopped_at, stopped = launch(program, 2, "stopped", 2)[0]
    assert stopped and stopped_at < 14
    assert -signal.SIGKILL in [rank.status for rank in launch.run(program, 2, "killed", None, 7)]
    for folder, resumed_at in {"stopped": stopped_at, "killed": 6, "whole": 14}.items():
        for expected, (run, *steps) in zip(whole, launch(program, 2, folder), strict=True):
            assert steps == [resumed_at, 14, False]
            assert run.seen == expected.seen[2 * resumed_at :]
            assert torch.equal(run.weights, expected.weights), folder
            assert run.evaluations == expected.evaluations or folder == "stopped"


def test_a_stream_is_split_and_data_that_is_split_already_is_not(launch):
    def program(rank):
        seen = []
        for data, split_data in (Stream(), True), (SAMPLES[:2], False):
            trainer = make_trainer(data, max_steps=3)
            with hearsay.transformers.attach(trainer, None, *DILOCO, split_data=split_data):
                trainer.train()
            seen.append(sum(trainer.seen, []))
        return seen

    for rank, (streamed, own) in enumerate(launch(program, 2)):
        assert streamed == list(range(rank, 22, 2))
        assert sorted(own) == [0, 0, 0, 1, 1, 1]


def test_under_torchrun_trainers_own_process_group_is_refused(launch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def torchrun(rank):
        ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
        return ranks | meeting | {"TORCHELASTIC_RUN_ID": 1, "HEARSAY_RANK": "", "HEARSAY_SIZE": ""}

    def refused(rank):
        with pytest.raises(hearsay.UsageError, match="process group of 2 ranks.*LOCAL_RANK"):
            hearsay.transformers.attach(make_trainer(use_cpu=True), None, *DILOCO)

    def as_the_message_says(rank):
        del os.environ["LOCAL_RANK"]
        trainer = make_trainer(max_steps=1)
        run = hearsay.transformers.attach(trainer, None, *DILOCO)
        trainer.train()
        return run.rank, run.size, torch.distributed.is_initialized()

    launch(refused, 2, env=torchrun)
    assert launch(as_the_message_says, 2, env=torchrun) == [(0, 2, False), (1, 2, False)]


def test_what_would_go_wrong_is_refused(launch):
    def program(rank):
        def attach(trainer, *overrides):
            return hearsay.transformers.attach(trainer, None, *DILOCO, *overrides)

        with pytest.raises(hearsay.UsageError, match="`auto_find_batch_size`"):
            attach(make_trainer(auto_find_batch_size=True))
        with pytest.raises(hearsay.UsageError, match="train_dataset"):
            attach(make_trainer(None))
        trainer = make_trainer(max_steps=1)
        attach(trainer)
        with pytest.raises(hearsay.UsageError, match="attached to this Trainer already"):
            attach(trainer)
        with pytest.raises(hearsay.UsageError, match="resumes by itself"):
            trainer.train(resume_from_checkpoint=True)
        trainer.train()
        with pytest.raises(hearsay.UsageError, match="cannot be called again"):
            trainer.train()

    launch(program, 1)
