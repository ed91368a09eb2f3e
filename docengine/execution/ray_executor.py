"""Run tasks on a Ray cluster whose nodes share the workspace's file system."""

import logging
import os
import pickle
import socket
import uuid
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from docengine.errors import UserError
from docengine.execution.parallel import parallel_map
from docengine.files import compute_digest, compute_file_digest

_PENDING_TASKS_PER_SLOT = 2
_MAX_RETRIES = 5
"""For a task whose node or process is lost."""
_CONNECT_TIMEOUT_SECONDS = 5
_RAY_ENVIRONMENT_DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working directory to the cluster.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # By default Ray retries for 15 minutes on a port that another service listens on.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": str(_CONNECT_TIMEOUT_SECONDS),
}
_LOCAL_EXECUTOR_HINT = "To use only this machine, run with --set executor=local"
_executors: dict[tuple[str, Path], "RayExecutor"] = {}


@dataclass(frozen=True)
class RayExecutor:
    """An executor of tasks on the connected Ray cluster."""

    node_requirements: dict[str, Any]
    """What each node must have. Built-in types only, so that any version of docengine can unpickle it."""

    def map_tasks[Item, Result](
        self, function: Callable[[Item], Result], tasks: Iterable[Item], prefers_gpu: bool
    ) -> Generator[Result, None, None]:
        """Yield `function(task)` for each task, computed on any node, in order of completion.

        With `prefers_gpu`, each task reserves one GPU if the cluster has any.
        """
        ray = _import_ray()
        uses_gpu = prefers_gpu and "GPU" in ray.cluster_resources()
        # Without max_calls=0, Ray starts a process for each GPU task, which would reload the model.
        make_remote = ray.remote(num_cpus=1, num_gpus=int(uses_gpu), max_retries=_MAX_RETRIES, max_calls=0)
        remote_function = make_remote(_build_node_function())
        pickled_function, remaining_tasks = cloudpickle.dumps(function), iter(tasks)
        pending: list[Any] = []
        try:
            while True:
                slot_count = max(1, int(ray.cluster_resources().get("GPU" if uses_gpu else "CPU", 0)))
                submit_count = max(0, _PENDING_TASKS_PER_SLOT * slot_count - len(pending))
                for task in islice(remaining_tasks, submit_count):
                    pending.append(
                        remote_function.remote(self.node_requirements, pickled_function, pickle.dumps(task))
                    )
                if not pending:
                    return
                (completed,), pending = ray.wait(pending)
                yield pickle.loads(_get_result(completed))
        finally:
            for object_ref in pending:
                ray.cancel(object_ref, force=True)

    def check_nodes(self) -> None:
        """Raise `UserError` if a node fails `node_requirements`. Tasks check the nodes that join later."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        ray = _import_ray()
        remote_function = ray.remote(num_cpus=0)(_build_node_function())
        strategies = [
            NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            for node in ray.nodes()
            if node["Alive"] and "CPU" in node["Resources"]
        ]
        object_refs = [
            remote_function.options(scheduling_strategy=strategy).remote(self.node_requirements)
            for strategy in strategies
        ]
        for object_ref in object_refs:
            _get_result(object_ref)


def connect_ray_executor(
    address: str, workspace_root: Path, page_paths: Sequence[Path], log: Callable[[str], None]
) -> RayExecutor:
    """Connect to the cluster at `address`, and check that its nodes can access the given paths.

    The executor is cached per process, by `address` and `workspace_root`.
    """
    if (address, workspace_root) not in _executors:
        _connect_to_cluster(address)
        # A node that has a copy of the workspace at the same path lacks the new token file.
        for stale_token_path in workspace_root.glob(".cluster-*"):
            stale_token_path.unlink()
        (token_path := workspace_root / f".cluster-{uuid.uuid4().hex}").touch()
        executor = RayExecutor(
            {
                "code": compute_code_digest(),
                "token": str(token_path),
                # An entry inside each directory, because an empty mount point exists too.
                "pages": [str(next(path.glob("*"), path)) for path in page_paths if path.exists()],
                "variables": {name: os.environ[name] for name in os.environ if name.startswith("DOCENGINE_")},
            }
        )
        executor.check_nodes()
        resources = _import_ray().cluster_resources()
        cpu_count, gpu_count = resources.get("CPU", 0), resources.get("GPU", 0)
        log(f"Shards run on Ray at {address}, with {cpu_count:g} CPUs and {gpu_count:g} GPUs.")
        _executors[address, workspace_root] = executor
    return _executors[address, workspace_root]


@cache
def compute_code_digest() -> str:
    """Hash the source files, because two checkouts can have the same version number."""
    project_root = Path(__file__).parents[2]
    paths = sorted(path for name in ("docengine", "stages") for path in (project_root / name).rglob("*.py"))
    return compute_digest([compute_file_digest(path) for path in paths])


def run_pickled_task(pickled_function: bytes, pickled_task: bytes) -> bytes:
    """Run a task in a child of Ray's worker, so that its pages are isolated as they are in a local run."""
    (pickled_result,) = parallel_map(
        lambda task: pickle.dumps(pickle.loads(pickled_function)(pickle.loads(task))), [pickled_task]
    )
    return pickled_result


def _build_node_function() -> Callable[..., bytes]:
    # An inner function is pickled by value, so it also runs on a node without docengine.
    def run_docengine_task(requirements: dict[str, Any], *pickled_call: bytes) -> bytes:
        node = f"The Ray node {socket.gethostname()}"
        remedy = "Install the same docengine on every node, with the workspace and pages at the same paths."
        try:
            from docengine.execution.ray_executor import compute_code_digest, run_pickled_task
        except ImportError as error:
            raise LookupError(f"{node} cannot import docengine ({error}). {remedy}") from None
        if compute_code_digest() != requirements["code"]:
            raise LookupError(f"{node} has a different version of docengine. {remedy}")
        token_path = Path(requirements["token"])
        workspace_root = token_path.parent
        if not token_path.exists():
            raise LookupError(f"{node} cannot access the workspace {workspace_root}. {remedy}")
        if not os.access(workspace_root / "tables", os.W_OK):
            raise LookupError(f"{node} cannot write to {workspace_root}. Start Ray as the workspace's owner.")
        for path in requirements["pages"]:
            if not os.path.lexists(path):
                raise LookupError(f"{node} cannot access {path}. {remedy}")
        # NFS may cache a failed lookup until the file's directory is opened.
        for table_directory in (workspace_root / "tables").iterdir():
            os.close(os.open(table_directory, os.O_RDONLY))
        os.environ.update(requirements["variables"])
        return run_pickled_task(*pickled_call) if pickled_call else b""

    return run_docengine_task


def _get_result(object_ref: object) -> bytes:
    ray = _import_ray()
    try:
        return ray.get(object_ref)
    except ray.exceptions.RayTaskError as error:
        raise (UserError(error.cause) if type(error.cause) is LookupError else error.cause) from None
    except ray.exceptions.RayError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Ray could not complete a task: {cause}\nCompleted work is saved. Check the cluster and rerun."
        ) from error


def _connect_to_cluster(address: str) -> None:
    import psutil

    ray = _import_ray()
    if ray.is_initialized():
        return
    try:
        if address != "auto":
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
        is_node = any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"]))
        if not is_node and not address.startswith("ray://"):  # Ray would abort the process
            raise ConnectionError("this machine is not one of its nodes (see `ray start`).")
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot connect to a Ray cluster at executor={address}: {error}\n"
            f"Start the cluster, or correct the address. {_LOCAL_EXECUTOR_HINT}"
        ) from error


@cache
def _import_ray() -> ModuleType:
    for name, value in _RAY_ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        import ray
    except ImportError as error:
        raise UserError(
            "The setting executor names a Ray cluster, but Ray is not installed. "
            f"Run: pip install ray\n{_LOCAL_EXECUTOR_HINT}"
        ) from error
    return ray
