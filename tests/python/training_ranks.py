"""Trains every example with four ranks on each backend in turn, for test_training.py.

usage: training_ranks.py FOLDER DEVICE BACKEND...

Each rank writes FOLDER/BACKEND-MODE-RANK.json as it finishes a mode. The examples must be on
PYTHONPATH.
"""

import gc
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
from pathlib import Path

RANKS = 4
STEPS = 5
MODES = ["ddp", "fsdp", "tensor_parallel", "pipeline", "mixed"]


def import_examples():
    return {mode: importlib.import_module(f"train_{mode}") for mode in [*MODES, "tagged"]}


def run_rank(rank, folder, device_type, backend):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    examples = import_examples()
    import torch.distributed as dist

    import job

    def record(mode, results):
        if rank == 0:
            print(f"{mode} on {backend}", flush=True)
        text = json.dumps(list(results))
        (folder / f"{backend}-{mode}-{rank}.json").write_text(text)

    device = job.join(backend, device_type, f"file://{folder}/{backend}.store")
    # First, so that CUDA is still loading kernels while the ranks disagree.
    if backend == "unjam":
        record("tagged", examples["tagged"].train(device, STEPS))
    else:
        record("tagged", examples["tagged"].train_with_ddp(device, STEPS))
    for mode in MODES:
        record(mode, examples[mode].train(device, STEPS))
    dist.destroy_process_group()


def run_ranks(*arguments):
    """Returns whether all ranks succeeded. The first to fail takes the others with it."""
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(rank, *arguments)) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    running = {process.sentinel: process for process in ranks}
    while running:
        process = running.pop(multiprocessing.connection.wait(running)[0])
        process.join()
        if process.exitcode != 0:
            print(f"rank {ranks.index(process)} ended with {process.exitcode}", flush=True)
            for other in running.values():
                other.kill()
                other.join()
            return False
    return True


def main(folder, device_type, *backends):
    gc.disable()  # each collection would walk all of PyTorch, and copy its pages into every rank
    # Importing takes longer than training, so do it once. CUDA would not survive the fork if an
    # import had started it.
    if device_type == "cpu":
        import_examples()
    succeeded = [run_ranks(Path(folder), device_type, backend) for backend in backends]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
