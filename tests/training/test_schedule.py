import torch

from docengine.training.hooks.scheduling import ThreadCountTuner
from docengine.training.schedule import TrainingSchedule, compute_learning_rate_factor


def test_progress_uses_elapsed_time_only_with_a_time_budget():
    schedule = TrainingSchedule(steps=100, seconds=10, batch_size=2)
    states = [(50, 1), (10, 5), (10, 12), (100, 1)]
    assert [schedule.compute_progress(*state) for state in states] == [0.5, 0.5, 1, 1]
    assert TrainingSchedule(steps=100, seconds=None, batch_size=2).compute_progress(10, 1e6) == 0.1


def test_learning_rate_warms_up_and_decays_to_zero():
    assert 0 < compute_learning_rate_factor(0) < compute_learning_rate_factor(0.1) == 1
    assert 1 > compute_learning_rate_factor(0.9) > compute_learning_rate_factor(1) == 0


def test_tuner_runs_most_steps_with_the_faster_thread_count(monkeypatch):
    thread_counts = [4]
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    tuner = ThreadCountTuner()
    for step_seconds, faster_count in [({4: 0.9, 2: 0.1}, 2), ({4: 0.06, 2: 0.1}, 4)]:
        used_counts = []
        for _ in range(2000):
            used_counts.append(thread_counts[-1])
            tuner.record_step(step_seconds[thread_counts[-1]])
        assert used_counts.count(faster_count) > 1500
