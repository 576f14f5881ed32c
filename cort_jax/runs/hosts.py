"""Several processes, one on each host. All run the same loop; only scoring and writing are divided."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from cort_jax.algorithms.config import ParallelConfig
from cort_jax.data.writers import to_json
from cort_jax.errors import TrainingError, UserError
from cort_jax.judges.chat import ModelFailure
from cort_jax.rewards.base import Group, Scores, padded_size
from cort_jax.stopping import Stopped, scoring

_SHARED_ERRORS = (UserError, ModelFailure, TrainingError, OSError, Stopped)


def connect(parallel: ParallelConfig) -> None:
    if jax.distributed.is_initialized():
        return
    if parallel.processes == 1:
        _refuse_unjoined_hosts()
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM during the start
    try:
        jax.distributed.initialize(
            parallel.coordinator,
            parallel.processes,
            parallel.process,
            coordinator_bind_address=parallel.coordinator,
            cluster_detection_method="deactivate",
        )
    except RuntimeError as error:
        raise UserError(
            f"Cannot join the processes at {parallel.coordinator}: {error} "
            "Check parallel.coordinator, and use no JAX array before training starts."
        ) from error


def _refuse_unjoined_hosts() -> None:
    """A TPU pod's hosts find each other's chips by themselves, but cannot save without a coordinator."""
    if (count := jax.process_count()) > 1:
        raise UserError(
            f"This host is one of {count} that share their devices, and they need a coordinator to save a "
            f"checkpoint. On each, set parallel.processes={count}, parallel.coordinator=ADDRESS:PORT of the "
            "first, and its own parallel.process from 0. scripts/launch_tpu_pod.sh does that."
        )


def _is_alone() -> bool:
    """`jax.process_count` opens the devices, so it is asked only once processes have been joined."""
    return not jax.distributed.is_initialized() or jax.process_count() == 1


def is_first() -> bool:
    return _is_alone() or jax.process_index() == 0


def gather(work: Callable[[], Any]) -> list[Any]:
    """Each process's result, sent as JSON. If one fails in an expected way, all raise its error."""
    if _is_alone():
        return [work()]
    try:
        outcome = {"result": work()}
    except _SHARED_ERRORS as error:
        kind = [isinstance(error, each) for each in _SHARED_ERRORS].index(True)
        outcome = {"error": str(error), "kind": kind}
    message = json.dumps(outcome, default=to_json).encode()
    size = padded_size(int(process_allgather(np.int32(len(message))).max()), 1024)
    received = process_allgather(np.frombuffer(message.ljust(size), np.uint8))
    outcomes = [json.loads(row.tobytes()) for row in received]
    if failed := next((each for each in outcomes if "error" in each), None):
        raise _SHARED_ERRORS[failed["kind"]](failed["error"])
    return [each["result"] for each in outcomes]


def own_share(groups: int) -> range:
    """The indices of those that this process scores."""
    count, index = jax.process_count(), jax.process_index()
    return range(index * groups // count, (index + 1) * groups // count)


def score_across_hosts(
    reward: Callable[[Sequence[Group]], list[Scores]],
    groups: Sequence[Group],
    before_sharing: Callable[[], Any] = lambda: None,
) -> list[Scores]:
    """Each process scores its part of the groups, and gets all the scores.

    Sharing them uses the devices, so `before_sharing` must wait for any other thread that does.
    """
    if _is_alone():
        return reward(groups)
    own = [groups[index] for index in own_share(len(groups))]

    def score_own() -> list[dict[str, Any]]:
        try:
            with scoring():
                scores = reward(own) if own else []
        finally:
            before_sharing()
        return [{**asdict(each), "rewards": each.rewards.tolist()} for each in scores]

    parts = gather(score_own)
    return [Scores(**{**each, "rewards": np.array(each["rewards"])}) for part in parts for each in part]
