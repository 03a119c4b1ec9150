"""Fine-tune a text classifier from the Hugging Face hub, resuming from the last checkpoint if there is one."""

import argparse
import itertools
import os
import random
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import torch
from data import LABELS, Example, load
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=positive, required=True)
    parser.add_argument("--batch", type=positive, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--precision", choices=["auto", "float16", "float32"], required=True)
    parser.add_argument("--save-every", type=positive, required=True, help="steps between checkpoints")
    parser.add_argument("--checkpoints", type=Path, required=True, help="the same folder in every attempt")
    parser.add_argument("--out", type=Path, required=True)
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def choose_device() -> str:
    """The GPU if there is one. A GPU that PyTorch cannot use is an error, as it would bill while the CPU trains."""
    if torch.cuda.is_available():
        return "cuda"
    if int(os.environ.get("BATCHYARD_GPUS", "0")):
        sys.exit(
            f"This task has a GPU, but torch {torch.__version__} (CUDA {torch.version.cuda}) cannot use it. "
            "Require a build of torch that suits the node's driver: see job.yaml."
        )
    return "cpu"


def batches(examples: list[Example], size: int) -> Iterator[list[Example]]:
    """Batches without end. Each epoch's order is seeded, so a step's number says where in the data it is."""
    for epoch in itertools.count():
        order = random.Random(epoch).sample(examples, len(examples))
        yield from (order[start : start + size] for start in range(0, len(order), size))


def save(state: dict[str, object], path: Path) -> None:
    """Write under another name and then rename, because the node can go at any moment."""
    with (draft := path.with_suffix(".tmp")).open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def main() -> None:
    args, device = parse_arguments(), choose_device()
    half = args.precision == "float16" or (args.precision == "auto" and device == "cuda")
    name = torch.cuda.get_device_name() if device == "cuda" else "the CPU"
    print(f"training on {name} in {'mixed precision (float16)' if half else 'float32'}")

    train, held_out = load()
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    # The weights stay in float32, and autocast computes in float16 where that is safe.
    model = AutoModelForSequenceClassification.from_pretrained(
        args.model, id2label=dict(enumerate(LABELS)), dtype=torch.float32
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=args.steps)
    # A T4 has no bfloat16. In float16 small gradients round to zero, unless the loss is scaled up.
    scaler = torch.amp.GradScaler(device, enabled=half)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}

    def encode(batch: list[Example]) -> BatchEncoding:
        inputs = tokenizer([text for text, _ in batch], padding=True, truncation=True, return_tensors="pt")
        inputs["labels"] = torch.tensor([label for _, label in batch])
        return inputs.to(device)

    @torch.no_grad()
    def accuracy() -> float:
        model.eval()
        right = 0
        for start in range(0, len(held_out), args.batch):
            inputs = encode(held_out[start : start + args.batch])
            right += (model(**inputs).logits.argmax(1) == inputs["labels"]).sum().item()
        return right / len(held_out)

    checkpoint, done = args.checkpoints / "checkpoint.pt", 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location="cpu")
        for key, part in parts.items():
            part.load_state_dict(state[key])
        done = state["step"]
    print(f"starting after step {done}")
    print(f"step {done} accuracy={accuracy():.3f}")

    # Cancelling and time limits send SIGTERM. Preemption may not, hence the checkpoints along the way.
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    remaining = itertools.islice(batches(train, args.batch), done, args.steps)
    for step, batch in enumerate(remaining, done + 1):
        torch.manual_seed(step)  # Dropout is then the same in a resumed run.
        model.train()
        with torch.autocast(device, dtype=torch.float16, enabled=half):
            loss = model(**encode(batch)).loss
        if not loss.isfinite():
            sys.exit(f"The loss is {loss.item()} at step {step}. Try a lower lr, or precision=float32.")
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        print(f"step {step} loss={loss.item():.4f}")

        stop = stopping.is_set()
        if stop or step % args.save_every == 0 or step == args.steps:
            save({"step": step} | {key: part.state_dict() for key, part in parts.items()}, checkpoint)
            print(f"saved step {step}")
            if stop:
                sys.exit(128 + signal.SIGTERM)  # Exiting with 0 would say that the training is complete.
            print(f"step {step} accuracy={accuracy():.3f}")

    model.save_pretrained(args.out)
    tokenizer.save_pretrained(args.out)


if __name__ == "__main__":
    main()
