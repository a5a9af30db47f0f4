"""Which jobs take a GPU, with PyTorch's queries about GPUs answered by a stand-in."""

import re
import warnings
from types import SimpleNamespace

import pytest
import torch

from memlab.errors import MemlabError, SettingError
from memlab.sweep import plan
from memlab.sweep.board import Board
from memlab.sweep.compose import compose
from memlab.sweep.launch import check_machine, launch, pending_pieces
from memlab.sweep.worker import claim_gpu, keep_gpu
from memlab.training import fit
from memlab.training.device import DeviceGroup, out_of_memory, place, runs_on, usable_gpus
from memlab.training.fit import choose_stack
from memlab.training.graph import GraphStack
from tests.support import SEARCH, advance, job_for, stack_for, train

SEEDS = "seed=[0,1,2,3,4]"
SMALL = f"model.budget=10k {SEEDS}"
MEDIUM = f"model=transformer model.d_ff=768 {SEEDS}"
LARGE = "+sweep=nw_l5 size=1k"
H100, V100 = (9, 0), (7, 0)


@pytest.fixture
def install(monkeypatch):
    def install(
        *capabilities, built=("sm_75", "sm_80", "sm_90"), available=lambda: True, gb=(80, 80)
    ):
        answers = {
            "device_count": lambda: len(capabilities),
            "is_available": available,
            "get_device_capability": capabilities.__getitem__,
            "get_device_name": lambda gpu: f"GPU {gpu}",
            "get_arch_list": lambda: built,
            "get_device_properties": lambda gpu: SimpleNamespace(total_memory=int(gb[gpu] * 1e9)),
            "mem_get_info": lambda _: (2**36, 2**36),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)

    return install


def placed(overrides, cores=4):
    return place([job_for(words) for words in overrides], cores)


def test_small_jobs_stay_on_the_cores_and_large_ones_take_the_gpus(install):
    install(H100, H100)
    assert placed([SMALL, LARGE, SMALL]) == [DeviceGroup([1], 2, (0, 1)), DeviceGroup([0, 2], 4)]
    assert placed([f"{LARGE} protocol.max_updates=10"])[0].gpus
    assert not placed([f"{MEDIUM} protocol.max_epochs=1"])[0].gpus  # less than CUDA's start-up


def test_a_gpu_must_beat_all_the_cores_that_would_be_at_work(install):
    install(H100)
    assert placed([MEDIUM] * 18, cores=4) == [DeviceGroup(list(range(18)), 4, (0,))]
    assert placed([MEDIUM] * 18, cores=64) == [DeviceGroup(list(range(18)), 64)]
    assert placed([MEDIUM], cores=64)[0].gpus
    assert not placed([f"{MEDIUM} protocol.optimizer=torch.optim.SGD"])[0].gpus  # no graph


def test_the_device_can_be_forced(install):
    install(H100)
    assert placed([f"{SMALL} device=cuda"], cores=2) == [DeviceGroup([0], 2, (0,))]
    assert placed([f"{LARGE} device=cpu"]) == [DeviceGroup([0], 4)]


def test_a_gpu_gets_the_graph_and_no_wider_a_stack_than_keeps_it_busy(install):
    install(H100)
    gpu, many = torch.device("cuda:0"), f"seed={list(range(40))}".replace(" ", "")
    assert choose_stack(job_for(MEDIUM), gpu) == (GraphStack, 5)
    assert 1 < choose_stack(job_for(f"+sweep=nw_cpu size=5k {many}"), gpu)[1] < 40
    assert choose_stack(job_for(f"{MEDIUM} kernels=false"), gpu)[0] is not GraphStack


def test_a_model_goes_only_to_gpus_with_room_and_is_refused_if_none_has(install):
    words = [
        "model.budget=100M study=crossing size=10 device=cuda protocol.batch_size=1"
    ]  # 1.6 GB with AdamW
    install(H100, H100, gb=(1.5, 7))
    assert placed(words, cores=8) == [DeviceGroup([0], 2, (1,))]
    install(H100, H100, gb=(1.5, 1))
    with pytest.raises(SettingError, match=r"at least 1\.6 GB, and the largest GPU has 1\.5 GB"):
        placed(words)


def test_no_more_workers_load_a_model_for_the_gpus_than_main_memory_holds(install, monkeypatch):
    install(H100, H100)
    monkeypatch.setattr("memlab.training.device.memory_limit", lambda: 15 * 10**8)
    assert placed(["model.budget=100M study=crossing size=10 device=cuda"]) == [
        DeviceGroup([0], 1, (0, 1))
    ]


def old_driver():
    warnings.warn(
        "CUDA initialization: The NVIDIA driver on your system is too old (found version 11040). "
        "Please update your GPU driver by downloading and installing a new version\nfrom the URL",
        stacklevel=1,
    )
    return False


@pytest.mark.parametrize(
    ("gpu", "available", "reason"),
    [(H100, old_driver, "too old"), (V100, lambda: True, "no kernels for the GPU 0, sm_70")],
)
def test_a_gpu_that_cannot_be_used_gives_one_line_and_the_cpu(
    gpu, available, reason, install, caplog
):
    install(gpu, available=available)
    assert placed([SMALL]) == [DeviceGroup([0], 4)] and not caplog.messages  # it was not wanted
    assert placed([LARGE]) == [DeviceGroup([0], 4)]
    (line,) = caplog.messages
    assert reason in line and line.endswith("using the CPU") and "\n" not in line
    with pytest.raises(SettingError, match=f"^device=cuda: .*{reason}"):
        placed([f"{LARGE} device=cuda"])


def test_a_job_on_the_cores_does_not_repeat_pytorchs_warning(monkeypatch, tmp_path, recwarn):
    def available():
        asked.append(True)
        warnings.warn_explicit("driver too old", UserWarning, "__init__.py", 1, module="torch.cuda")
        return False

    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", available)
    assert train(f"{SEARCH} study.max_size=1 protocol.max_epochs=1", tmp_path)
    assert asked and not recwarn.list


def test_an_old_gpu_beside_a_new_one_is_passed_over(install):
    install(V100, H100)
    assert usable_gpus() == (1,)


@pytest.mark.parametrize(
    ("capability", "built", "runs"),
    [
        (89, "sm_86", True),
        (80, "sm_86", False),
        (90, "sm_86", False),
        (90, "sm_90a", True),
        (120, "sm_90 compute_90", True),
        (75, "compute_80", False),
        (103, "sm_100", True),
    ],
)
def test_which_builds_run_on_which_gpus(capability, built, runs):
    assert runs_on(capability, built.split()) == runs


@pytest.mark.parametrize(("gpu", "warned"), [((7, 5), True), ((8, 0), False)])
def test_emulated_bf16_is_warned_about(gpu, warned, install, caplog):
    install(gpu)
    placed([f"{LARGE} protocol.precision=fp32"])
    placed([LARGE])
    assert ["emulates" in line for line in caplog.messages] == ([True] if warned else [])


def test_every_form_of_running_out_of_memory_is_known():
    wrapped = ValueError("in the user's model")
    wrapped.__cause__ = MemoryError()
    for error in [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("std::bad_alloc"),
        wrapped,
    ]:
        assert out_of_memory(error)
    assert not out_of_memory(torch.AcceleratorError("CUDA error: an illegal memory access"))


def test_a_sweep_sends_each_job_to_its_device_and_plan_shows_it(
    install, tmp_path, monkeypatch, capsys
):
    install(V100, H100)
    jobs = f"model=transformer model.hidden_size=16 model.d_ff=8,4096 {SEEDS}"
    sweep = compose(f"{jobs} workers=1 logger=none out={tmp_path}".split())
    monkeypatch.setattr(plan.UpdateTimer, "_measure", lambda timer, job: 1e-4)
    plan.print_plan(sweep)
    said = capsys.readouterr().out
    assert re.search(r"d_ff=8 .* cpu .*d_ff=4096 .* cuda ", said, re.DOTALL)
    assert "1 cuda worker on 1 GPU and then 1 cpu worker" in said

    sent = []
    monkeypatch.setattr(fit, "fit", lambda job, on, *_: not sent.append((job.model.d_ff, str(on))))
    pending = pending_pieces(sweep)
    assert launch(sweep, pending, check_machine(sweep, pending)) is None
    assert sent == [(4096, "cuda:1"), (8, "cpu")]


def test_a_worker_stays_on_its_gpu_and_no_other_takes_it(tmp_path):
    board = Board.open(tmp_path)
    with claim_gpu(board, 3) as first:
        assert (first, keep_gpu(board, 3)[0]) == (0, 1)
    assert keep_gpu(board, 3)[0] == 1  # though the first GPU is free now
    with claim_gpu(board, 3) as second, claim_gpu(board, 3) as third:
        assert (second, third) == (0, 2)
    keep_gpu.cache_clear()  # as when the next sweep begins
    with claim_gpu(board, 3), claim_gpu(board, 3) as freed:
        assert freed == 1


@pytest.mark.parametrize(
    ("words", "warned"),
    [
        ("hydra.launcher.partition=gpu", True),
        ("+hydra.launcher.additional_parameters.qos=gpu", True),
        ("hydra.launcher.gpus_per_node=1 device=cpu", True),
        ("hydra.launcher.gpus_per_node=1", False),
        ("hydra.launcher.gres=gpu:h100:1", False),
        ("+hydra.launcher.additional_parameters.gpus=1", False),
    ],
)
def test_a_paper_scale_preset_warns_on_a_cluster_unless_it_gets_a_gpu(
    words, warned, tmp_path, caplog
):
    sweep = compose(f"{LARGE} hydra/launcher=slurm {words} logger=none out={tmp_path}".split())
    check_machine(sweep, [0])
    assert ("meant for a GPU" in caplog.text) == warned
    assert ("Ask for one" in caplog.text) == (warned and "device" not in words)


def test_under_mig_the_gpus_that_cuda_cannot_see_are_passed_over(install, monkeypatch, caplog):
    def capability(gpu):
        assert gpu == 0, "Invalid device id"
        return H100

    install(H100, H100)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    assert usable_gpus(required=True) == (0,) and "MIG" in caplog.text


@pytest.mark.parametrize(
    ("said", "advice"),
    [
        ("out of memory", "too full to start on: lower workers"),
        ("CUDA-capable device(s) is/are busy or unavailable", "exclusive-process mode"),
    ],
)
def test_a_gpu_that_others_have_filled_or_taken_gives_one_line(said, advice, tmp_path, monkeypatch):
    def refuse(device):
        raise torch.AcceleratorError(f"CUDA error: {said}\nand more lines")

    monkeypatch.setattr(torch.cuda, "mem_get_info", refuse)
    with pytest.raises(MemlabError, match=f"^cuda:0 .*{advice}.*device=cpu$"):
        train(SEARCH, tmp_path, device=torch.device("cuda:0"))


def test_the_compilers_advice_on_a_gpu_is_not_passed_on(install, recwarn):
    from torch._inductor.compile_fx import _warn_tf32_disabled

    def compiled(*_):
        _warn_tf32_disabled.__wrapped__()
        warnings.warn("The CUDA Graph is empty. This usually means that", stacklevel=1)

    stack = stack_for(job_for(SEARCH), [(4, 0)])
    install(H100)
    stack.compiled_update = compiled
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda: H100)
        recwarn.clear()
        advance(stack, 1)
        assert not recwarn.list
        compiled()
    assert len(recwarn.list) == 2
