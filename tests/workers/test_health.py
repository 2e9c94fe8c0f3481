import ctypes.util
import os

import pytest

from workers import checkup
from workers.slots import make_slots

FAULT = "echo 'Memory access fault by GPU node-1 on address 0x1000.'; kill -ABRT $$"
HAS_DRIVER = bool(ctypes.util.find_library("cuda") or os.access("/dev/kfd", os.R_OK))


@pytest.fixture
def sick(tmp_path, monkeypatch):
    """The probe fails while this file exists, or for GPU N, one with N after its name."""
    file = tmp_path / "sick"
    monkeypatch.setenv("ALLCLOSE_PROBE", f"echo too hot; test ! -e {file} -a ! -e {file}$CUDA_VISIBLE_DEVICES")
    return file


@pytest.mark.parametrize(
    "line",
    [
        "echo 'E   RuntimeError: No CUDA GPUs are available'; seq 5000; exit 1",
        "echo 'RuntimeError: HIP error: no ROCm-capable device is detected'",  # a pipe hid the exit status
        "echo 'MIOpen Error: /src/hip/handlehip.cpp:96: No device'; exit 1",
        "echo '  what():  /src/targets/gpu/hip.cpp:69: get_device_id: No device'; kill -ABRT $$",
    ],
)
def test_a_missing_device_is_no_evidence_and_a_cpu_environment_goes_on(bench, line):
    bench.runner = bench.new_runner(leaves_service=True)
    results = bench.run(bench.job("command", line), bench.job("command", "echo 'No device tree'; exit 1"))
    assert [result.outcome for result in results] == ["inconclusive", "error"]


def test_a_fault_is_the_cases_on_a_well_machine_and_no_evidence_on_a_sick_one(bench, sick):
    assert bench.command(FAULT).outcome == "crash"
    sick.touch()
    jobs = [bench.job("command", line) for line in (FAULT, "echo CUBLAS_STATUS_NOT_INITIALIZED; exit 1", "exit 1")]
    results = bench.run(*jobs, bench.job("command", "sleep 9", timeout=0.05))
    assert [result.outcome for result in results] == ["inconclusive", "inconclusive", "error", "inconclusive"]
    assert results[0].reason == "The runner's device fails its probe: too hot"
    assert bench.command(FAULT, device="cpu").outcome == "crash"


@pytest.mark.skipif(HAS_DRIVER, reason="needs a machine with no GPU")
def test_without_a_driver_a_pass_that_fell_back_to_the_cpu_is_no_evidence(bench):
    line = "echo 'cuInit: CUDA_ERROR_NO_DEVICE, falling back to cpu'"
    assert bench.command(line).outcome == "pass"
    assert bench.command(line, device="cuda").reason.endswith("there is no CUDA or ROCm driver")
    assert bench.command("kill -SEGV $$", device="cuda").outcome == "crash"


def test_a_sick_runner_hands_its_jobs_back_and_claims_nothing_until_it_is_well(bench, sick):
    runner = bench.new_runner(leaves_service=True)
    sick.touch()
    bench.queue(bench.job("command", FAULT), bench.job("command", "true"))
    bench.queue(later := bench.job("command", "true"))
    runner.work(1)
    runner.pool.probe_again()
    runner.work(1)
    assert [result.outcome for result in bench.results.values()] == ["inconclusive"]
    assert (bench.progress[-1].finished, len(bench.batches)) == (True, 1)
    assert runner.pool.out_of_service() == {1: "The runner's device fails its probe: too hot"}
    assert runner.pool.serves(2)
    sick.unlink()
    runner.pool.probe_again()
    runner.work(1)
    assert (bench.results[later.id].outcome, runner.pool.out_of_service()) == ("pass", {})


def test_one_sick_gpu_leaves_the_others_in_service(bench, sick):
    bench.runner = bench.new_runner(slots=make_slots(gpus=["0", "1"]), leaves_service=True)
    sick.with_name("sick0").touch()
    assert bench.command(FAULT).reason == "The runner's GPU 0 fails its probe: too hot"
    assert [bench.command("echo $CUDA_VISIBLE_DEVICES").log for _ in range(2)] == ["1\n", "1\n"]
    assert bench.runner.pool.out_of_service() == {}


def test_a_full_disk_takes_every_slot_out_of_service_but_only_while_it_is_full(bench, repository, monkeypatch):
    bench.runner = bench.new_runner(slots=make_slots(2), leaves_service=True)
    line = "echo 'write error: No space left on device'; exit 1"
    assert (bench.command(line).outcome, bench.runner.pool.out_of_service()) == ("inconclusive", {})
    with monkeypatch.context() as patch:
        patch.setattr(checkup, "RESERVE_BYTES", 10**18)
        assert bench.command("true", source=repository.commit({}, build=line)).outcome == "inconclusive"
        assert bench.runner.pool.out_of_service() == {1: "The runner's disk is full."}
    bench.runner.pool.probe_again()
    assert bench.runner.pool.serves(1)
