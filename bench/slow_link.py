"""Slows one host's link in the middle of a PyTorch job, and times its all-reduces.

Unjam gets no hint. Its own ring and Gloo run in the same processes, and every sum is checked. Run
it as `HOSTS=8 RAILS=1 tests/network/in_hosts python bench/slow_link.py --json FILE`. With RAILS=2
and --cut, the host loses a rail instead.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
import torch.distributed as dist
from compare_in_pytorch import MIB, AllReduces, enter_host, group_of_all
from torch.multiprocessing.spawn import start_processes

SET_RATE = Path(__file__).resolve().parents[1] / "tests" / "network" / "set_rate"
SLOW_HOST = 3
CALLS_TO_RECOVER = 5
CALLS_TO_TIME = 3


@dataclass
class Episode:
    """Seconds for each call, in their order."""

    share: float
    unjam: list[float] = field(default_factory=list)
    ring: list[float] = field(default_factory=list)
    gloo: list[float] = field(default_factory=list)
    healed: list[float] = field(default_factory=list)


def lower_bound(hosts: int, share: float) -> float:
    """In multiples of the fault-free optimum."""
    return max(1 / share, 2 * (hosts - 1) / (hosts - 1 + share)) / (2 * (hosts - 1) / hosts)


class Experiment:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.sums = AllReduces(torch.device("cpu"), arguments.mebibytes * MIB, 1, async_op=False)
        self.gloo = group_of_all("gloo")

    def line_up(self) -> None:
        dist.barrier(self.gloo)

    def times(self, group: dist.ProcessGroup, calls: int) -> list[float]:
        """Each is that of the slowest rank."""
        own = torch.tensor([self.sums.seconds_a_call(group, self.line_up) for _ in range(calls)])
        dist.all_reduce(own, dist.ReduceOp.MAX, self.gloo)
        return [round(seconds, 4) for seconds in own.tolist()]

    def shape(self, hosts: range, share: float, direction: str = "") -> None:
        for host in hosts:
            for rail in range(self.arguments.rails):
                rate = f"{round(self.arguments.mbit * share * 1000)}kbit"
                subprocess.run([SET_RATE, str(host), str(rail), rate, direction], check=True)

    def degrade(self, share: float) -> None:
        if dist.get_rank() == 0 and self.arguments.cut:
            state = "up" if share == 1 else "down"
            words = ["ip", "-n", f"host{SLOW_HOST}", "link", "set", "rail1", state]
            subprocess.run(words, check=True)
        elif dist.get_rank() == 0:
            self.shape(range(SLOW_HOST, SLOW_HOST + 1), share, self.arguments.only)
        self.line_up()

    def adapt(self, episodes: list[Episode]) -> None:
        group = group_of_all("unjam")
        self.times(group, 1)
        for episode in episodes:
            self.degrade(episode.share)
            if episode.share == 1:
                episode.unjam = self.times(group, CALLS_TO_TIME)
                continue
            episode.unjam = self.times(group, CALLS_TO_RECOVER + CALLS_TO_TIME)
            self.degrade(1)
            episode.healed = self.times(group, CALLS_TO_RECOVER + 1)
        # Or the next group would share its settings.
        dist.destroy_process_group(group)

    def compare(self, episodes: list[Episode]) -> None:
        os.environ["UNJAM_ALGO"] = "ring"
        ring = group_of_all("unjam")
        for group in (ring, self.gloo):
            self.times(group, 1)
        for episode in episodes:
            self.degrade(episode.share)
            episode.ring = self.times(ring, self.arguments.peer_calls)
            episode.gloo = self.times(self.gloo, self.arguments.peer_calls)

    def run(self) -> list[Episode]:
        if dist.get_rank() == 0:
            self.shape(range(dist.get_world_size()), 1)
        episodes = [Episode(share) for share in (1, *self.arguments.shares)]
        self.adapt(episodes)
        if self.arguments.peer_calls != 0:
            self.compare(episodes)
        return episodes


def report(episode: Episode, fault_free: float) -> None:
    def shares_of(times: list[float]) -> str:
        return " ".join(f"{seconds / fault_free:.3f}" for seconds in times)

    bound = lower_bound(dist.get_world_size(), episode.share)
    settled = statistics.median(episode.unjam[-CALLS_TO_TIME:]) / fault_free
    print(f"share {episode.share:g}, in multiples of {fault_free:.3f} s: bound {bound:.3f}")
    print(f"  unjam   {shares_of(episode.unjam)}: {settled / bound - 1:+.1%} over the bound")
    print(f"  ring    {shares_of(episode.ring)}\n  gloo    {shares_of(episode.gloo)}")
    print(f"  healed  {shares_of(episode.healed)}", flush=True)


def run_rank(rank: int, arguments: argparse.Namespace, store: str) -> None:
    enter_host(rank)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=arguments.hosts)
    episodes = Experiment(arguments).run()
    for episode in episodes if rank == 0 else []:
        report(episode, statistics.median(episodes[0].unjam))
    if rank == 0 and arguments.json:
        setup = {name: getattr(arguments, name) for name in ("hosts", "rails", "mbit", "mebibytes")}
        results = {**setup, "episodes": [asdict(episode) for episode in episodes]}
        arguments.json.write_text(json.dumps(results) + "\n")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mbit", type=float, default=200, help="a healthy rail's rate")
    parser.add_argument("--mebibytes", type=int, default=32, help="of each all-reduce")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.875, 0.75, 0.5])
    parser.add_argument("--peer-calls", type=int, default=2, help="for the ring and for Gloo")
    parser.add_argument("--cut", action="store_true", help="take rail 1 down")
    parser.add_argument("--only", choices=["in", "out"], default="", help="slow one direction")
    parser.add_argument("--json", type=Path, help="where to write the times")
    arguments = parser.parse_args()
    arguments.hosts = int(os.environ.get("HOSTS", "0"))
    arguments.rails = int(os.environ.get("RAILS", "2"))
    if "UNJAM_TEST_NAMESPACES" not in os.environ or arguments.hosts <= SLOW_HOST:
        parser.error(f"run it under tests/network/in_hosts, with HOSTS above {SLOW_HOST}")
    if arguments.cut and arguments.rails < 2:
        parser.error("--cut needs RAILS=2 or more")
    if not all(0 < share < 1 for share in arguments.shares):
        parser.error("each share must be between 0 and 1")
    if arguments.cut:
        arguments.shares = [1 - 1 / arguments.rails]
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        start_processes(run_rank, (arguments, f"{folder}/store"), arguments.hosts)


if __name__ == "__main__":
    main()
