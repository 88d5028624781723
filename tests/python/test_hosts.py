"""The backend with ranks that count as three hosts, and talk over the loopback."""

import os
from pathlib import Path

import torch.distributed as dist

import test_collectives
import test_disorder
import test_work
from ranks import on_own_ranks


@on_own_ranks(size=4, joined=False, UNJAM_SOCKET_IFNAME="lo", UNJAM_TRANSPORT="tcp")
def test_collectives_disorder_and_errors(rank):
    os.environ["UNJAM_HOST_ID"] = "abbc"[rank.index]
    rank.join()
    dist.all_reduce(rank.full(1, 0))
    threads = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    assert "unjam-proxy" in threads

    test_collectives.test_each_collective_whatever_each_ranks_layout.body(rank, True, 0)
    test_collectives.test_batch_isend_irecv.body(rank)
    test_disorder.every_async_scenario(rank)
    test_work.test_a_mismatch_names_the_field.body(rank)
