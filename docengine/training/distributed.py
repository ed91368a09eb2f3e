"""Multi-process training under torchrun. Rank 0 runs the command, and the other ranks join its training."""

import atexit
import os
import sys
from collections.abc import Callable
from datetime import timedelta

import torch
from mmengine.dist import get_world_size, is_main_process
from torch import distributed

from docengine.detectors.device import resolve_device_type

PROCESS_GROUP_TIMEOUT = timedelta(days=30)
"""The other ranks block while rank 0 runs the earlier stages on every page."""


def run_distributed_command(command: Callable[[], None]) -> None:
    """Run `command` on rank 0, and the tasks from `dispatch_to_other_ranks` on every other rank.

    `command` must end by raising `SystemExit`.
    """
    if (local_rank := int(os.environ["LOCAL_RANK"])) < torch.cuda.device_count():
        torch.cuda.set_device(local_rank)
    backend = "cpu:gloo,cuda:nccl" if resolve_device_type("auto") == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
    if is_main_process():
        try:
            command()
        except SystemExit as system_exit:
            if system_exit.code:  # torchrun terminates the other ranks
                raise
        broadcast_object(None)
    else:
        while task := _receive_task():
            task()
    distributed.destroy_process_group()
    # gloo's threads can outlive their process group, and occasionally abort during interpreter shutdown.
    sys.stdout.flush()
    atexit.register(os._exit, 0)


def dispatch_to_other_ranks(task: Callable[[], object]) -> None:
    """Make every rank except 0 call `task`, which must be picklable."""
    broadcast_object(task)


def broadcast_object[Value](value: Value) -> Value:
    """Return rank 0's `value` on every rank.

    Every value that depends on a clock must be broadcast, so that all ranks run the same number of steps.
    """
    values = [value]
    if get_world_size() > 1:
        # `mmengine.dist.broadcast_object_list` has no `device` parameter to keep the transfer on gloo.
        distributed.broadcast_object_list(values, device=torch.device("cpu"))
    return values[0]


def _receive_task() -> Callable[[], None] | None:
    try:
        return broadcast_object(None)
    except RuntimeError:  # rank 0 has failed and reports its own error
        return None
