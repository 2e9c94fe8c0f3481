import pytest

from tests.workers.support import floats, write_case
from workers.bundles import pack_case
from workers.machine import hardware
from workers.machine.slots import CUDA, HIP, MASKS, ROCR, local_slots, make_slots
from workers.shared.errors import SettingError


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch, tmp_path):
    for name in MASKS:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(hardware, "nvidia_cards", list)
    monkeypatch.setattr(hardware, "KFD_NODES", tmp_path / "nodes")
    monkeypatch.setattr(hardware, "RENDER_NODES", tmp_path)


@pytest.fixture
def three_nvidia(monkeypatch):
    monkeypatch.setattr(hardware, "nvidia_cards", lambda: [("NVIDIA H100", "580")] * 3)


def list_amd(folder, *versions):
    """As the driver does, after a CPU."""
    for node, version in enumerate([0, *versions]):
        (folder / f"nodes/{node}").mkdir(parents=True)
        (folder / f"nodes/{node}/properties").write_text(f"gfx_target_version {version}\ndrm_render_minor {node}\n")
        (folder / f"renderD{node}").touch()


@pytest.fixture
def three_amd(tmp_path):
    """Four GPUs, of which this container may open three."""
    list_amd(tmp_path, 90010, 90010, 90402, 110000)
    (tmp_path / "renderD2").unlink()


@pytest.mark.parametrize(
    ("mask", "wanted"), [(None, ["0", "1", "2"]), ("2, GPU-7b", ["2", "GPU-7b"]), ("1,-1,2", ["1"]), ("", [""])]
)
def test_there_is_a_slot_for_each_gpu_that_the_runner_may_see(three_nvidia, monkeypatch, mask, wanted):
    if mask is not None:
        monkeypatch.setenv(CUDA, mask)
    assert [slot.mask.get(CUDA, "") for slot in make_slots()] == wanted


@pytest.mark.parametrize(
    ("masks", "wanted"), [({}, "012"), ({ROCR: "2,1"}, "21"), ({ROCR: "2,1", HIP: "1"}, "1"), ({CUDA: "2"}, "2")]
)
def test_on_amd_the_masks_apply_one_after_the_other(three_amd, monkeypatch, masks, wanted):
    for name, value in masks.items():
        monkeypatch.setenv(name, value)
    assert hardware.amd_targets() == ["gfx90a", "gfx942", "gfx1100"]
    assert [slot.mask for slot in make_slots()] == [{ROCR: gpu, HIP: "0", CUDA: "0"} for gpu in wanted]


@pytest.mark.parametrize(
    ("versions", "mask", "named", "wanted"),
    [
        ([100306, 110000], None, None, ["1"]),
        ([120001, 90012, 90402], None, None, ["0", "2"]),
        ([110501], None, None, ["0"]),
        ([100306, 110000], "0", None, ["0"]),
        ([100306, 110000], None, ["0", "1"], ["0", "1"]),
    ],
)
def test_an_integrated_gpu_gets_a_slot_only_alone_or_by_name(tmp_path, monkeypatch, versions, mask, named, wanted):
    list_amd(tmp_path, *versions)
    if mask:
        monkeypatch.setenv(ROCR, mask)
    assert [slot.mask[ROCR] for slot in make_slots(gpus=named)] == wanted


def test_slots_that_cannot_exist_are_refused(three_nvidia, monkeypatch):
    for options, message in [({"gpus": ["3"]}, "no GPU 3"), ({"gpus": ["a"]}, "number"), ({"count": 0}, "1 to")]:
        with pytest.raises(SettingError, match=message):
            make_slots(**options)
    monkeypatch.setenv(CUDA, "1")
    with pytest.raises(SettingError, match="mask"):
        make_slots(gpus=["0"])
    monkeypatch.setenv("ALLCLOSE_SLOTS", "1.5")
    with pytest.raises(SettingError, match="ALLCLOSE_SLOTS"):
        local_slots()


def test_batches_that_run_at_once_each_keep_to_a_gpu_of_their_own(bench, tmp_path):
    (tmp_path / "tells.py").write_text(
        f"import os\nclass prepare:\n def __init__(*_): print(os.environ['{CUDA}'])\n run = lambda _, inputs: inputs"
    )
    model = pack_case(write_case(tmp_path / "case", "Identity", [floats(1)], [floats(1)])).content
    meet = f"touch {tmp_path}/at${CUDA}; until [ -e {tmp_path}/at4 -a -e {tmp_path}/at5 ]; do sleep 0.01; done"
    bench.runner = bench.new_runner(slots=make_slots(gpus=["4", "5"]))
    batches = [[bench.job("onnx", model), bench.job("command", f"{meet}; echo ${ROCR} # {n}")] for n in range(2)]
    for jobs in batches:
        bench.queue(*jobs, backend="tells", variables={"PYTHONPATH": str(tmp_path)})
    for thread in [bench.work_in_thread() for _ in batches]:
        thread.join()
    assert sorted("".join(bench.results[job.id].log for job in jobs) for jobs in batches) == ["4\n4\n", "5\n5\n"]


def test_an_environment_may_choose_its_gpu_itself(bench):
    bench.runner = bench.new_runner(slots=make_slots(gpus=["4"]))
    line = f"echo ${CUDA}/${ROCR}"
    assert bench.command(line, variables={CUDA: "0,1"}).log == "0,1/\n"
    assert bench.command(line, device="cuda:1").log == "/\n"
