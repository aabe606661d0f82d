"""Fine-tunes a language model from the model hub on a text file, with each rank on its own part.

    hearsay run -n 2 -- python examples/finetune/finetune.py book.txt
    hearsay export runs/finetune finetuned/model.safetensors

`transformers` then loads the folder `finetuned`. A run that was stopped resumes where it was.
"""

import argparse
import codecs
import os
import sys
from pathlib import Path

import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

import hearsay.torch

VALIDATION_ROWS = 32  # at most; otherwise the last tenth of the text


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a text file")
    parser.add_argument("overrides", nargs="*", help="of the experiment, as section.key=value")
    parser.add_argument("--experiment", default=Path(__file__).with_suffix(".ini"))
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--output", default="finetuned", help="for the tokenizer and config.json")
    parser.add_argument("--steps", type=positive, default=100)
    parser.add_argument("--batch", type=positive, default=4, help="rows for each rank")
    parser.add_argument("--length", type=positive, default=128, help="tokens in a row")
    parser.add_argument("--lr", type=float, default=1e-4)
    return parser.parse_intermixed_args()


def read_text(path: Path) -> str:
    """Neither a byte order mark nor the kind of line end changes the result."""
    try:
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        sys.exit(f"{path}, line {line}: this is not UTF-8. Save the file as plain text in UTF-8")
    if "\0" in text:
        sys.exit(f"{path} has NUL characters. Save the file as plain text in UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def validation_loss(run: hearsay.torch.Run, model: torch.nn.Module, rows: torch.Tensor) -> float:
    """Each rank evaluates the mean model on its own rows."""
    model.eval()
    with run.evaluation(), torch.no_grad():
        losses = [model(row[None], labels=row[None]).loss.item() for row in rows]
    model.train()
    total, count = run.session.average([sum(losses), len(losses)])
    return total / count


def main() -> None:
    args = parse_arguments()
    text = read_text(args.text)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    limit = getattr(model.config, "max_position_embeddings", args.length)
    if not 2 <= args.length <= limit:
        sys.exit(f"--length must be from 2 to {limit} for {args.model}")
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    rows = tokens[: len(tokens) // args.length * args.length].view(-1, args.length)

    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    run = hearsay.torch.attach(model, optimizer, args.experiment, *args.overrides)
    torch.manual_seed(run.rank)  # for dropout
    if "OMP_NUM_THREADS" not in os.environ:  # or every rank would take every core
        torch.set_num_threads(max(1, torch.get_num_threads() // run.size))

    held_out = min(max(len(rows) // 10, 1), VALIDATION_ROWS)
    if len(rows) - held_out < args.batch * run.size:
        sys.exit(
            f"{args.text} is too short: it has {len(tokens)} tokens, too few to give {run.size} "
            f"ranks {args.batch} rows of {args.length} each and to keep a tenth for validation"
        )
    training = rows[:-held_out][run.rank :: run.size]
    validation = rows[-held_out:][run.rank :: run.size]

    before = validation_loss(run, model, validation)
    steps = range(run.steps_done, args.steps)
    with tqdm(steps, initial=steps.start, total=args.steps, disable=run.rank != 0) as bar:
        for step in bar:
            # A batch depends on the step alone, so a resumed run goes on with the same data.
            order = torch.randperm(len(training), generator=torch.Generator().manual_seed(step))
            batch = training[order[: args.batch]]
            optimizer.zero_grad()
            loss = model(batch, labels=batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            bar.set_postfix(loss=f"{loss.item():.3f}")
            if run.stopped:
                return
    after = validation_loss(run, model, validation)
    run.finish()
    if run.rank == 0 and not run.stopped:
        print(f"validation loss: {before:.4f} at step {steps.start}, {after:.4f} at the end")
        model.config.save_pretrained(args.output)
        tokenizer.save_pretrained(args.output)


if __name__ == "__main__":
    main()
