import ctypes.util
import os

import pytest

from workers.client import health
from workers.machine.slots import make_slots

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
        "echo 'what():  hip.cpp:222: set_device: Error setting device: invalid device ordinal'; exit 1",
        "echo 'RuntimeError: check_load_error: libmigraphx_gpu.so: cannot open shared object file'; exit 1",
        "echo \"MIGraphX Error: make_target: Requested target 'gpu' is not loaded or not supported\"; exit 1",
        "echo 'RuntimeError: Trying to run a kernel for gfx1036 but MIGraphX was built for targets gfx90a.'; exit 1",
    ],
)
@pytest.mark.slow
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


def test_what_migraphx_says_when_a_call_to_the_device_fails_has_the_machine_probed(bench, sick):
    messages = [
        "allocate_gpu: Gpu allocation failed: out of memory",
        "load_module: Failed to load module: initialization error",
        "launch_kernel: Failed to launch kernel: invalid resource handle",
        "gpu_sync: hip device synchronization failed: the launch timed out and was terminated",
        "wait: Failed to wait: unknown error",
        "get: Failed to allocate stream: out of memory",
        "get_device_name: Failed to get device properties",
        "rocblas_invoke: rocblas_invoke: rocBLAS call failed with status 6",
        "compute: MIOpen convolution: running convolution failed",
    ]

    def outcomes():
        jobs = [bench.job("command", f"echo 'RuntimeError: hip.cpp:106: {each}'; exit 1") for each in messages]
        return [result.outcome for result in bench.run(*jobs)]

    assert outcomes() == ["error"] * len(messages)
    sick.touch()
    assert outcomes() == ["inconclusive"] * len(messages)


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
        patch.setattr(health, "RESERVE_BYTES", 10**18)
        assert bench.command("true", source=repository.commit({}, build=line)).outcome == "inconclusive"
        assert bench.runner.pool.out_of_service() == {1: "The runner's disk is full."}
    bench.runner.pool.probe_again()
    assert bench.runner.pool.serves(1)
