"""Training logs of several shapes and any size. In each, rank 13 runs out of GPU memory."""

import itertools
import json
import random
import string
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

RANKS = 64
FAILURE = """\
[rank13]: Traceback (most recent call last):
[rank13]:   File "/app/train.py", line 120, in step
[rank13]:     loss.backward()
[rank13]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB.
"""
WARNINGS = [
    "WARNING upload of part {} failed: ConnectionError: Read timed out; retrying",
    "WARNING could not decode /data/shard-{}.tar: OSError: image file is truncated; skipping it",
    "INFO lease renewed, timeout={} ms",
]


def steps() -> Iterator[tuple[int, datetime, float]]:
    chance, start = random.Random(1), datetime.fromisoformat("2026-03-01 00:00:00")
    return ((step, start + timedelta(seconds=step), chance.uniform(1, 3)) for step in itertools.count())


def step_line(rank: int, step: int, now: str, loss: float) -> str:
    return f"[rank{rank}]: {now},{rank:03} INFO step {step} | loss {loss:.4f} | lr 3.0e-04 | 41779 tok/s\n"


def ranks(steps_per_warning: int = 500) -> Iterator[str]:
    """Every rank's steps in one file, with a progress bar and now and then an error that is survived."""
    for step, time, loss in steps():
        now = str(time)
        yield "".join(step_line(rank, step, now, loss) for rank in range(RANKS))
        yield f"Epoch 0:  42%|████▏     | {step}/1000000 [10:00<41:10,  4.19it/s]\n"
        if step % steps_per_warning == 0:
            yield f"[rank{step % RANKS}]: {now},900 {WARNINGS[step % len(WARNINGS)].format(step)}\n"


def bars() -> Iterator[str]:
    """A bar that is repainted at every step, as Transformers' trainer writes it."""
    for step, _, loss in steps():
        yield f"\r 42%|████▏     | {step}/90000000 [10:00<41:10,  4.19it/s]"
        if step % 50 == 0:
            yield f"\n{{'loss': {loss:.4f}, 'grad_norm': 0.81, 'learning_rate': 3e-05, 'epoch': 0.42}}\n"


def megatron() -> Iterator[str]:
    """Long lines, among NCCL's own."""
    for step, now, loss in steps():
        yield (
            f" [{now}] iteration {step:8}/ 9000000 | consumed samples: {step * 512:12} | elapsed time per iteration"
            f" (ms): 1012.4 | learning rate: 3.000000E-04 | global batch size:   512 | lm loss: {loss:.6E} |"
            " loss scale: 1.0 | grad norm: 0.412 | number of skipped iterations:   0 | number of nan iterations:   0 |\n"
            f"gpu-07:4410:4522 [3] NCCL INFO AllReduce: opCount {step:x} sendbuff 0x7f2a4c000000 count 8388608 datatype 9"
            " op 0 root 0 comm 0x55d0c8a1b2c0 [nranks=64] stream 0x55d0c7f3e9a0\n"
        )


def metrics() -> Iterator[str]:
    """A word of alarm in every healthy line."""
    for step, _, loss in steps():
        yield f"Epoch: [0]  [{step}/9000000]  lr: 0.000100  class_error: {loss * 20:.2f}  loss: {loss:.4f}  max mem: 9120\n"


def samples() -> Iterator[str]:
    """Generated text, in which one line in twenty has a word of alarm and none is like another."""
    chance = random.Random(1)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(5000)]
    for step, now, loss in steps():
        for opening in ["I cannot", *["I can"] * 19]:
            yield f"sample: {opening} {' '.join(chance.choices(words, k=30))}\n"
        yield step_line(0, step, str(now), loss)


def errors() -> Iterator[str]:
    """One failure, and then nothing but its echoes."""
    yield FAILURE
    for count in itertools.count():
        rank = f"[rank{count % 4096}]:"
        yield (
            f'{rank} Traceback (most recent call last):\n{rank}   File "/app/train.py", line {count}, in step\n'
            f"{rank} RuntimeError: Connection closed by peer [10.0.0.7]:{count % 65536}\n"
        )


def for_docker(text: str, now: str) -> str:
    wrap = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
    return "".join(wrap({"log": line, "stream": "stderr", "time": now}) + "\n" for line in text.splitlines(True))


def for_cri(text: str, now: str) -> str:
    return "".join(f"{now} stderr F {line}" for line in text.splitlines(True))


TEXTS: dict[str, Callable[[], Iterator[str]]] = {
    "ranks": ranks,
    "bars": bars,
    "megatron": megatron,
    "warnings": lambda: ranks(steps_per_warning=2),
    "metrics": metrics,
    "samples": samples,
    "errors": errors,
}
WRAPPERS = {"docker": for_docker, "cri": for_cri}
SHAPES = [*TEXTS, "folder", *WRAPPERS]


def write(folder: Path, shape: str, size: int) -> Path:
    """Returns what is to be examined."""
    if shape == "folder":
        for rank in range(RANKS):
            lines = (step_line(rank, step, str(now), loss) for step, now, loss in steps())
            fill(folder / f"rank{rank}.log", lines, size // RANKS, FAILURE if rank == 13 else "")
        return folder
    path = folder / "train.log"
    if wrap := WRAPPERS.get(shape):
        times = (f"{now:%Y-%m-%dT%H:%M:%S}.123456789Z" for _, now, _ in steps())
        fill(path, map(wrap, ranks(), times), size, wrap(FAILURE, "2026-06-01T00:00:00.123456789Z"))
    else:
        fill(path, TEXTS[shape](), size, "" if shape == "errors" else "\n" + FAILURE)
    return path


def fill(path: Path, texts: Iterator[str], size: int, ending: str) -> None:
    with path.open("wb") as log:
        while size > 0:
            size -= log.write(next(texts).encode())
        log.write(ending.encode())
