"""Peers map a program's tensors, and the counters say how calls have travelled."""

import time

import torch
import torch.distributed as dist

import unjam
from ranks import DEVICES, assert_values, on_own_ranks, on_ranks

MIB = 1 << 20
PROTOCOLS = ["ll_calls", "direct_calls", "staged_calls"]


def calls_by_protocol(rank):
    counters = unjam.counters(rank.device)
    return {name: counters[name] for name in PROTOCOLS}


def protocols_of_a_sum(rank, x):
    """The names of the counters that grow."""
    before = calls_by_protocol(rank)
    dist.all_reduce(x)
    rank.sync()
    deadline = time.monotonic() + 5
    while (after := calls_by_protocol(rank)) == before and time.monotonic() < deadline:
        time.sleep(0.001)
    return [name for name in PROTOCOLS if after[name] != before[name]]


def sum_until_direct(rank, x):
    for _ in range(300):
        all_direct = rank.tensor([int(protocols_of_a_sum(rank, x) == ["direct_calls"])])
        dist.all_reduce(all_direct, dist.ReduceOp.MIN)
        if all_direct.item():
            return
        time.sleep(0.005)
    raise AssertionError(f"no call was direct: {unjam.counters(rank.device)}")


@on_ranks
def test_counters_tell_the_protocols_apart(rank):
    x = rank.full(MIB, 0)
    if rank.on_cuda:
        sum_until_direct(rank, x)
        assert unjam.counters(rank.device)["exported_bytes"] >= x.nbytes
    else:
        time.sleep(0.05)  # The counts of earlier tests' calls may lag.
        assert protocols_of_a_sum(rank, x) == ["staged_calls"]
        assert unjam.counters(rank.device)["exported_bytes"] == 0


def free_the_cache_while_a_peer_waits(rank):
    """Rank 0's next tensor fits only once its cache is freed, part of which rank 1 has mapped."""
    total = rank.full(1, 1)
    dist.all_reduce(total)
    mapped = torch.zeros(256 * MIB, dtype=torch.uint8, device=rank.device)
    sum_until_direct(rank, mapped)
    share = mapped.nbytes // 2  # The peer maps only the pieces that it uses.
    assert unjam.counters(rank.device)["exported_bytes"] >= share
    assert_values(total, [2])
    rank.host_barrier("mapped")

    def empty(size):
        return torch.empty(size, dtype=torch.uint8, device=rank.device)

    if rank.index == 0:
        free, _ = torch.cuda.mem_get_info(rank.device)
        cached = empty(2048 * MIB)
        ballast = empty(free - cached.nbytes - 2560 * MIB)
        del mapped, cached
    rank.host_barrier("full")
    if rank.index == 0:
        time.sleep(0.2)  # Rank 1 is now waiting in its call.
        retries = torch.cuda.memory_stats(rank.device)["num_alloc_retries"]
        needed = empty(4096 * MIB)
        assert torch.cuda.memory_stats(rank.device)["num_alloc_retries"] > retries
        time.sleep(0.2)  # Rank 1 is now asked to unmap.
        del needed, ballast
    dist.all_reduce(total)
    assert_values(total, [4])

    deadline = time.monotonic() + 2
    while rank.index == 0 and unjam.counters(rank.device)["exported_bytes"] >= share:
        assert time.monotonic() < deadline, "the freed tensor is still mapped"
        time.sleep(0.005)
    rank.host_barrier("unmapped")


@on_own_ranks(devices=DEVICES[1:], PYTORCH_CUDA_ALLOC_CONF="expandable_segments:False")
def test_a_rank_frees_its_cache_while_a_peer_waits(rank):
    free_the_cache_while_a_peer_waits(rank)


@on_own_ranks(devices=DEVICES[1:], PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
def test_a_rank_frees_expandable_segments_while_a_peer_waits(rank):
    free_the_cache_while_a_peer_waits(rank)
