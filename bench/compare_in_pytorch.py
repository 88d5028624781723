"""Times Unjam's PyTorch backend beside NCCL's on the GPU, or beside Gloo's on the CPU.

The two take turns in the same processes, and their results are checked. A figure is the slowest
rank's time, as the median and range over the rounds. Ranks that share a GPU need scripts/with-mps
and NCCL 2.30 or later.
"""

import argparse
import copy
import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.multiprocessing.spawn import start_processes
from torch.nn.parallel import DistributedDataParallel

import unjam  # noqa: F401 (registers the backend)

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples" / "pytorch"))
import gpt2

KIB = 1 << 10
MIB = 1 << 20
BLOCKS = 16
ROW = "{:<38}  {:>28}  {:>28}  {:>5}"


class AllReduces:
    """A burst of all-reduces, timed on the host. On a GPU that is the time to queue them."""

    def __init__(self, device: torch.device, size_bytes: int, calls: int, async_op: bool) -> None:
        ranks = dist.get_world_size()
        values = (torch.arange(calls * size_bytes // 4, device=device) % 251).float()
        self.input = values + dist.get_rank()
        self.expected = values * ranks + sum(range(ranks))
        self.buffer = torch.empty_like(values)
        self.tensors = self.buffer.chunk(calls)
        self.async_op = async_op

    def seconds_a_call(self, group: dist.ProcessGroup, line_up: Callable[[], None]) -> float:
        self.buffer.copy_(self.input)
        line_up()
        started = time.perf_counter()
        if self.async_op:
            for tensor in self.tensors:
                work = dist.all_reduce(tensor, group=group, async_op=True)
                assert work is not None
                work.wait()
        else:
            for tensor in self.tensors:
                dist.all_reduce(tensor, group=group)
        elapsed = time.perf_counter() - started
        if not torch.equal(self.buffer, self.expected):
            raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum")
        return elapsed / len(self.tensors)


class Training:
    """One copy of a model under DDP, with bf16 autocast."""

    def __init__(self, model: nn.Module, group: dist.ProcessGroup, batch: Sequence[Tensor]) -> None:
        self.model = DistributedDataParallel(copy.deepcopy(model), process_group=group)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        self.tokens, self.targets = batch

    def step(self) -> None:
        self.optimizer.zero_grad()
        with torch.autocast(self.tokens.device.type, torch.bfloat16):
            loss = gpt2.loss_of(self.model(self.tokens), self.targets)
        loss.backward()
        self.optimizer.step()

    def gradients(self) -> Tensor:
        return torch.cat([p.grad.flatten() for p in self.model.parameters() if p.grad is not None])

    def checksum(self) -> float:
        return sum(p.detach().double().sum().item() for p in self.model.parameters())


def group_of_all(backend: str) -> dist.ProcessGroup:
    group = dist.new_group(backend=backend)
    assert isinstance(group, dist.ProcessGroup)
    return group


class Race:
    """One rank's part in the comparison. Lists of two hold Unjam's entry, then the peer's."""

    def __init__(self, device: torch.device, peer: str) -> None:
        self.device = device
        self.groups = [group_of_all("unjam"), group_of_all(peer)]
        # The ranks line up and compare notes without touching either contestant.
        self.referee = group_of_all("gloo")

    def largest(self, value: float) -> float:
        tensor = torch.tensor([value], dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.referee)
        return tensor.item()

    def drain(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def line_up(self) -> None:
        self.drain()
        self.largest(0)

    def compare(
        self, title: str, scale: float, rounds: int, time_of: Callable[[int], float]
    ) -> str:
        """Returns a row of the table. `time_of(side)` runs one round and returns seconds."""
        times: list[list[float]] = [[], []]
        for turn in range(1 + rounds):
            for side in (0, 1) if turn % 2 else (1, 0):
                times[side].append(scale * self.largest(time_of(side)))
        times = [side[1:] for side in times]  # the first round warms up
        ours, theirs = map(statistics.median, times)
        cells = [f"{statistics.median(t):,.1f} ({min(t):,.1f}-{max(t):,.1f})" for t in times]
        return ROW.format(title, *cells, f"{ours / theirs:.2f}")

    def all_reduce(
        self, title: str, size_bytes: int, calls: int, async_op: bool = False, rounds: int = 31
    ) -> str:
        burst = AllReduces(self.device, size_bytes, calls, async_op)
        return self.compare(
            title, 1e6, rounds, lambda side: burst.seconds_a_call(self.groups[side], self.line_up)
        )

    def ddp_step(self, title: str, config: gpt2.Config, steps: int = 4) -> str:
        with self.device:
            model = gpt2.make_model(config, tied=True)
        batch = gpt2.make_batch(0, self.device, dist.get_rank(), dist.get_world_size(), config)
        trainings = []
        for group in self.groups:
            trainings.append(Training(model, group, batch))
            trainings[-1].step()
            self.line_up()
        # Only the first step's: after it, rounding lets the two models drift apart.
        ours, theirs = (training.gradients() for training in trainings)
        if not (ours - theirs).norm() < 0.01 * theirs.norm():
            raise RuntimeError("the two backends gave different gradients")

        def seconds_a_step(side: int) -> float:
            self.line_up()
            started = time.perf_counter()
            for _ in range(steps):
                trainings[side].step()
            self.drain()
            return (time.perf_counter() - started) / steps

        row = self.compare(title, 1e3, 9, seconds_a_step)
        for group, training in zip(self.groups, trainings, strict=True):
            checksum = training.checksum()
            if self.largest(checksum) != checksum:
                raise RuntimeError(f"the ranks' weights differ on {dist.get_backend(group)}")
        return row


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def race_on_cpu(ranks: int) -> None:
    race = Race(torch.device("cpu"), "gloo")
    say(f"{ranks} ranks on {len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}")
    say(ROW.format("", "Unjam", "Gloo", "ratio"))
    say(race.all_reduce("all_reduce of 1 KiB, us", KIB, calls=100))
    say(race.all_reduce("all_reduce of 16 MiB, us", 16 * MIB, calls=4))


def race_on_network(ranks: int) -> None:
    race = Race(torch.device("cpu"), "gloo")
    size_bytes = 8 * MIB
    megabits = 2 * (ranks - 1) / ranks * size_bytes * 8 / 1e6
    say(f"{ranks} hosts, each of which must send {megabits:.1f} Mbit, PyTorch {torch.__version__}")
    say(ROW.format("", "Unjam", "Gloo", "ratio"))
    say(race.all_reduce("all_reduce of 1 KiB, us", KIB, calls=20, rounds=9))
    say(race.all_reduce("all_reduce of 8 MiB, us", size_bytes, calls=1, rounds=9))


def enter_host(number: int) -> None:
    """Moves this thread to one of the hosts of tests/network/in_hosts."""
    clone_newnet = 0x40000000
    with Path(os.environ["UNJAM_TEST_NAMESPACES"], f"host{number}").open("rb") as space:
        if ctypes.CDLL(None, use_errno=True).setns(space.fileno(), clone_newnet) != 0:
            raise OSError(ctypes.get_errno(), f"cannot enter host {number}")
    os.environ["GLOO_SOCKET_IFNAME"] = "rail0"


def race_on_cuda(ranks: int) -> None:
    nccl = nccl_version()
    if ranks > torch.cuda.device_count() and nccl < (2, 30):
        raise RuntimeError("ranks can share a GPU only from NCCL 2.30 on; name one with --nccl")
    race = Race(torch.device("cuda", torch.cuda.current_device()), "nccl")
    gpus = f"{min(ranks, torch.cuda.device_count())} x {torch.cuda.get_device_name()}"
    say(f"{ranks} ranks on {gpus}, PyTorch {torch.__version__}, NCCL {'.'.join(map(str, nccl))}")
    say(ROW.format("", "Unjam", "NCCL", "ratio"))
    # A launch queue holds about 1,000 entries. A burst this short never waits for room in it.
    say(race.all_reduce("host time of 1 KiB, blocking, us", KIB, calls=64))
    say(race.all_reduce("host time of 1 KiB, async and wait, us", KIB, calls=64, async_op=True))
    # The vocabulary is padded, as usual: 50,257 would keep the head off the fast matrix kernels.
    small = gpt2.Config(50304, context=1024, width=768, heads=12, layers=12, batch=2 * ranks)
    say(race.ddp_step("DDP step of GPT-2 small, 2 x 1024, ms", small))


def nccl_version() -> tuple[int, int, int]:
    """Asks the loaded library, which need not be the one that PyTorch was built with."""
    code = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(code))
    return code.value // 10000, code.value // 100 % 100, code.value % 100


def run_rank(rank: int, ranks: int, device_type: str, store: str) -> None:
    if device_type == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    if device_type == "network":
        enter_host(rank)
    dist.init_process_group("unjam", f"file://{store}", rank=rank, world_size=ranks)
    {"cpu": race_on_cpu, "cuda": race_on_cuda, "network": race_on_network}[device_type](ranks)
    dist.destroy_process_group()


def set_variables(device_type: str, ranks: int, nccl: Path | None) -> None:
    """Sets what the ranks must find in their environment when they start."""
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    if device_type != "cuda":
        return
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_NET="Socket")
    os.environ.update(NCCL_RAS_ENABLE="0", NCCL_GIN_ENABLE="0")
    for name in ("UNJAM_MAX_BLOCKS", "NCCL_MIN_CTAS", "NCCL_MAX_CTAS"):
        os.environ.setdefault(name, str(BLOCKS))
    if ranks > torch.cuda.device_count():
        os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    if nccl:
        os.environ["LD_PRELOAD"] = str(nccl.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda", "network"], required=True)
    parser.add_argument("--ranks", type=int, help="default: 2 on the CPU, and otherwise 4")
    parser.add_argument("--nccl", type=Path, help="a libnccl.so.2 to use in place of PyTorch's")
    parser.add_argument("--timeout-s", type=float, default=180, help="for the whole run")
    arguments = parser.parse_args()
    ranks = arguments.ranks or (2 if arguments.device == "cpu" else 4)
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if arguments.device == "network" and "UNJAM_TEST_NAMESPACES" not in os.environ:
        parser.error("--device network runs under tests/network/in_hosts, a host for each rank")
    if arguments.nccl and not arguments.nccl.is_file():
        parser.error(f"{arguments.nccl} is not a file")
    set_variables(arguments.device, ranks, arguments.nccl)

    deadline = time.monotonic() + arguments.timeout_s
    with tempfile.TemporaryDirectory() as folder:
        rank_arguments = (ranks, arguments.device, f"{folder}/store")
        context = start_processes(run_rank, rank_arguments, ranks, join=False)
        try:
            while not context.join(timeout=1):
                if time.monotonic() > deadline:
                    sys.exit(f"the ranks did not finish in {arguments.timeout_s:g} s")
        finally:
            for process in context.processes:
                process.kill()


if __name__ == "__main__":
    main()
