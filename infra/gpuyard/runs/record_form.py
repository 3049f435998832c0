"""The form of a record. Any member of a team can write one by hand, so no client acts on one that does not have it."""

import json
import math
from typing import Any

from gpuyard.agent.submission import AWAITED, ROOTS, record_name
from gpuyard.clients.kube import Object
from gpuyard.stack.model.names import MOST_RUNS, RUN_NAME

_TEXT, _TIME = (str, type(None)), (int, type(None))
_MOST = 10**11
_FORMS: dict[str, dict[str, Any]] = {
    "about": {
        **dict.fromkeys(("name", "kind", "workload", "account", "user"), str),
        **dict.fromkeys(("team", "commit", "codeHash"), _TEXT),
        **dict.fromkeys(("parallel", "gpus", "logs", "uncommitted"), int),
        **dict.fromkeys(("submitted", "perHour"), (int, float)),
        **dict.fromkeys(("sweep", "after", "unpriced", "uses"), list),
        **dict.fromkeys(("overrides", "mounts"), dict),
    },
    "end": {"phase": str, "detail": str, "at": int, "started": _TIME, "seconds": int},
    "clock": {"started": int, "since": _TIME, "seconds": int},
    "made": {"at": int},
}


def is_well_formed(record: Object) -> bool:
    try:
        parts = {key: json.loads(text) for key, text in record["data"].items() if key.partition(".")[0] in _FORMS}
        about = parts["about"]
        places = [(about["kind"], "", about["name"]), *about["after"]]
        return (
            all(
                isinstance(part[name], kind)
                for key, part in parts.items()
                for name, kind in _FORMS[key.partition(".")[0]].items()
            )
            and bool(RUN_NAME.fullmatch(about["name"]))
            and record["metadata"]["name"] == record_name(about["name"])
            and about["kind"] in ROOTS
            and all(kind in AWAITED and "/" not in namespace + name for kind, namespace, name in places)
            and 0 < math.prod(len(values) for _, values in about["sweep"]) <= MOST_RUNS
            and all(0 <= each < _MOST for each in _amounts(parts))
            and all(isinstance(each, str) for each in (*about["uses"], *about["unpriced"]))
        )
    except (KeyError, TypeError, ValueError):
        return False


def _amounts(parts: dict[str, Object]) -> list[float]:
    """Returns the numbers that are added up or shown as dates. One that is negative or NaN would spoil a whole sum."""
    names = ("gpus", "wholeGpus", "perHour", "submitted", "at", "started", "since", "until", "seconds")
    return [part[name] for part in parts.values() for name in names if part.get(name) is not None]
