"""The examples in examples/pytorch train on Unjam as they do on Gloo and NCCL.

UNJAM_TEST_NCCL may name a libnccl.so.2 to preload. With fewer GPUs than ranks, NCCL is the
reference only from version 2.30 on; otherwise the GPU's losses are compared with Gloo's on the CPU.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from training_ranks import MODES, RANKS, STEPS

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples" / "pytorch"
DEADLINE_S = 180
ROUNDING = 1e-5

SHARED_GPU_NCCL = {
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    # All ranks' blocks must fit the GPU at once, and a mesh has up to three calls a rank running.
    "NCCL_MIN_CTAS": "8",
    "NCCL_MAX_CTAS": "8",
}
LOOPBACK_ONLY = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET": "Socket",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_GIN_ENABLE": "0",
}


def run_python(arguments, log, **variables):
    """Returns the exit status and the output. Nothing that it starts outlives the deadline."""
    path = os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")]))
    variables |= {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "NVIDIA_TF32_OVERRIDE": "0"}
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | LOOPBACK_ONLY | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(DEADLINE_S)
    finally:
        if process.poll() is None:
            # torchrun's workers have sessions of their own, so it needs the chance to end them.
            os.killpg(process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(40)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.wait(), log.read_text()


@dataclass
class Run:
    """What one launch left of one backend's training."""

    folder: Path
    backend: str
    status: int
    output: str

    def results(self, mode):
        files = [self.folder / f"{self.backend}-{mode}-{rank}.json" for rank in range(RANKS)]
        if not all(file.exists() for file in files):
            pytest.fail(f"{mode} did not finish on {self.backend}:\n{self.output}", pytrace=False)
        return [json.loads(file.read_text()) for file in files]


def launch(folder, device, backends, **variables):
    arguments = [HERE / "training_ranks.py", folder, device, *backends]
    status, output = run_python(arguments, folder / "log", **variables)
    return [Run(folder, backend, status, output) for backend in backends]


@pytest.fixture(scope="module")
def cpu_runs(tmp_path_factory):
    # With a GPU in sight, a mesh would add NCCL to Gloo's groups.
    return launch(tmp_path_factory.mktemp("cpu"), "cpu", ["unjam", "gloo"], CUDA_VISIBLE_DEVICES="")


@pytest.fixture(scope="module")
def cuda_runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    shared = torch.cuda.device_count() < RANKS
    variables = dict(SHARED_GPU_NCCL) if shared else {}
    if library := os.environ.get("UNJAM_TEST_NCCL"):
        variables["LD_PRELOAD"] = str(Path(library).resolve())
    elif shared and torch.cuda.nccl.version() < (2, 30):
        return *launch(folder, "cuda", ["unjam"]), request.getfixturevalue("cpu_runs")[1]
    return launch(folder, "cuda", ["unjam", "nccl"], **variables)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def runs(request):
    """Unjam's run and the reference's."""
    return request.getfixturevalue(f"{request.param}_runs")


def assert_same_training(losses, expected):
    assert len(losses) == STEPS
    assert losses == pytest.approx(expected, rel=ROUNDING)
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.parametrize("mode", MODES)
def test_losses_match_the_reference(runs, mode):
    unjam, reference = runs
    for losses, expected in zip(unjam.results(mode), reference.results(mode), strict=True):
        assert_same_training(losses, expected)


def test_every_way_to_divide_the_work_gives_the_same_losses(runs):
    unjam, _ = runs
    for mode in MODES[1:]:
        assert_same_training(unjam.results(mode)[0], unjam.results(MODES[0])[0])


def test_tagged_gradients_give_the_losses_of_ddp(runs):
    unjam, reference = runs
    for steps, expected in zip(unjam.results("tagged"), reference.results("tagged"), strict=True):
        assert_same_training([loss for loss, _ in steps], expected)


def test_tagged_gradients_start_in_another_order_on_each_rank(runs):
    unjam, _ = runs
    ranks = unjam.results("tagged")
    for step in range(STEPS):
        orders = {tuple(steps[step][1]) for steps in ranks}
        assert len(orders) == RANKS
        assert len({frozenset(order) for order in orders}) == 1


def test_ranks_exit_cleanly(runs):
    for run in runs:
        assert run.status == 0, run.output


def assert_trained_as_ddp(ended, cpu_runs):
    status, output = ended
    assert status == 0, output
    losses = [float(loss) for loss in re.findall(r"step +\d+  loss (\S+)", output)]
    assert_same_training(losses, cpu_runs[1].results("ddp")[0])


def test_a_script_runs_under_torchrun(cpu_runs, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = [EXAMPLES / "train_ddp.py", "--device=cpu", f"--steps={STEPS}"]
    assert_trained_as_ddp(run_python([*torchrun, *rendezvous, *script], tmp_path / "log"), cpu_runs)


def test_a_script_runs_under_torchrun_on_two_hosts(cpu_runs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        master = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]

    def run_on(host):
        torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={host}", *master]
        script = [EXAMPLES / "train_ddp.py", "--device=cpu", f"--steps={STEPS}"]
        return run_python([*torchrun, *script], tmp_path / f"log{host}", UNJAM_HOST_ID=str(host))

    with ThreadPoolExecutor() as pool:
        first, (status, output) = pool.map(run_on, range(2))
    assert status == 0, output
    assert_trained_as_ddp(first, cpu_runs)
