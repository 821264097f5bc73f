"""The tails of pods' logs. A dead node never answers, and a recovery must not wait for it."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from collector.errors import ServiceError
from recovery.kubernetes.api import Api
from recovery.kubernetes.objects import PODS
from recovery.kubernetes.pods import Pod

_AT_ONCE = 16
_EACH_WITHIN = 2
_ALL_WITHIN = 5
_KEPT = 128 << 10
# limitBytes cuts off the end of a log, not its start. So ask for fewer lines if it was reached.
_TAILS = (1000, 20)
_LIMIT = 2 << 20


def read_logs(api: Api, namespace: str, pods: Iterable[Pod]) -> dict[str, str]:
    """What can be had in time, starting with the pods that failed first."""
    ran = [pod for pod in pods if pod.started_at or pod.rank.ending]
    ran.sort(key=lambda pod: pod.rank.ended_at or math.inf)
    pool = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="logs")
    asked = {pod.rank.name: pool.submit(_tail, api, namespace, pod) for pod in ran}
    done, _ = wait(asked.values(), _ALL_WITHIN)
    pool.shutdown(wait=False, cancel_futures=True)
    return {name: text for name, one in asked.items() if one in done and (text := one.result())}


def _tail(api: Api, namespace: str, pod: Pod) -> str:
    path, text = f"{PODS.path(namespace, pod.rank.name)}/log", ""
    query = {"container": pod.container, "previous": str(pod.restarted).lower()}
    with suppress(ServiceError):
        for lines in _TAILS:
            text = api.text(path, _EACH_WITHIN, tailLines=lines, limitBytes=_LIMIT, **query)
            if len(text.encode()) < _LIMIT:
                break
    return text[-_KEPT:]
