"""What a user sees of a sweep's progress, and how workers share the GPUs."""

from memlab.sweep import board as board_module
from memlab.sweep.board import Board, ProgressDisplay, Status
from memlab.sweep.worker import claim_gpu


def test_a_log_gets_the_note_of_each_running_job(tmp_path, capsys, monkeypatch):
    display = ProgressDisplay(Board.open(tmp_path), ["rank=1", "rank=8", "rank=64"], [1, 1, 1])
    statuses = {
        0: Status("finished"),
        1: Status(runs=0.25, note="update 40, 55% recalled"),
        2: Status(),
    }
    display.show(statuses)
    assert capsys.readouterr().err.count("\n") == 1  # it is too soon for more than the first's end
    monkeypatch.setattr(display, "logged_at", display.logged_at - board_module.LOG_SECONDS)
    display.show(statuses)
    lines = [line.partition("] ")[2] for line in capsys.readouterr().err.splitlines()]
    assert lines == ["rank=8: update 40, 55% recalled", "rank=64: starting", "1.2 of 3 runs done"]


def test_workers_take_one_gpu_each_and_give_it_back(tmp_path):
    board = Board.open(tmp_path)
    with claim_gpu(board, 2) as first:
        with claim_gpu(board, 2) as second, claim_gpu(board, 2) as third:
            assert (first, second, third) == (0, 1, 0)
        with claim_gpu(board, 2) as next_job:
            assert next_job == 1
