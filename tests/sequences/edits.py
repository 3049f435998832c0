"""The stacks that a sequence starts from, and the edits that it draws."""

from hypothesis import strategies as st

from gpuyard.stack.spec.base import Secure
from tests import support
from tests.support import edited

RAY = "rayproject/ray:2.53.0"
WORKLOADS = {
    "job": {"image": "python:3.12", "gpus": 0},
    "torch-job": {"image": "python:3.12", "command": "true", "nodes": 2},
    "ray-job": {"image": RAY, "command": "true"},
    "ray-cluster": {"image": RAY},
    "workspace": {"image": "python:3.12", "gpus": 0},
    "mlflow": {},
}
_SIZES = {"filestore": ["1Ti", "2Ti"], "lustre": ["9000Gi", "18000Gi"], "claim": ["1Gi", "2Gi"], "bucket": [None]}
_POLICY = st.sampled_from(["keep", "delete"])
_VOLUME, _WORKLOAD = st.sampled_from(["a", "b"]), st.sampled_from(["x", "y"])
CLUSTERS = {
    "standard": {
        "gcp:project": "my-project",
        "cluster": {"location": "us-central1"},
        "pools": {"gpus": {"gpu": "l4", "maxNodes": 8}},
    },
    "existing": {"cluster": {"kind": "existing", "context": "theirs"}, "pools": {"gpus": {"maxNodes": 8}}},
}
CLUSTERS = {name: each | {"secrets": {"pw": {"secure": "x"}}} for name, each in CLUSTERS.items()}
CLUSTERS["autopilot"] = edited(CLUSTERS["standard"], {"cluster.kind": "autopilot"})
_OTHER_KEYS = {
    "gcp:project": ["my-project", "other-project"],
    "cluster.location": ["us-central1", "us-east4", "us-central1-a"],
    "cluster.kind": ["standard", "autopilot"],
    "cluster.name": [None, "named"],
    "cluster.namespace": [None, "team"],
    "cluster.labels": [None, {"team": "ml"}],
    "cluster.privateNodes": [True, False],
    "cluster.imageStreaming": [True, False],
    "pools.gpus.capacity": ["on-demand", "spot"],
    "pools.gpus.diskSize": [None, "300Gi"],
    "registries.images": [None, *({"kind": "artifact-registry", "onDestroy": each} for each in ("keep", "delete"))],
}


def checked(sections):
    return support.checked(sections | {"secrets": {name: Secure() for name in sections["secrets"]}})


def set_volume(sections, key, kind, policy):
    """Where the cluster or the kind rules the policy out, the other one is taken."""
    options = (
        edited(sections, {f"volumes.{key}": {"kind": kind, "onDestroy": each}, f"volumes.{key}.size": _SIZES[kind][0]})
        for each in (policy, "delete")
    )
    return next((each for each in options if checked(mounted(each)).ok), sections)


def set_volume_key(sections, key, name, value):
    return edited(sections, {f"volumes.{key}.{name}": value}) if key in sections.get("volumes", {}) else sections


def resize(sections, key):
    volume = sections.get("volumes", {}).get(key, {"kind": "bucket"})
    return set_volume_key(
        sections, key, "size", next((s for s in _SIZES[volume["kind"]] if s != volume.get("size")), None)
    )


def mark_existing(sections, key):
    if not (volume := checked(sections).plan().volumes.get(key)):
        return sections
    return edited(sections, {f"volumes.{key}": {"kind": volume.spec.kind, "name": volume.name, "existing": True}})


def swap_volumes(sections):
    """Renames the keys, and so moves each volume's mount path. The names are pinned first, as the docs say."""
    plan = checked(sections).plan()
    volumes = plan.volumes | plan.deleted_volumes
    return sections | {
        "volumes": {
            "ab"[key == "a"]: each | {"name": volumes[key].name} for key, each in sections.get("volumes", {}).items()
        }
    }


def rename_volume(sections, key):
    """Gives a volume the other key and pins no name, as someone would who has read no manual."""
    volumes, other = sections.get("volumes", {}), "ab"[key == "a"]
    return edited(sections, {f"volumes.{other}": volumes[key], f"volumes.{key}": None}) if key in volumes else sections


def set_workload(sections, key, kind):
    return edited(sections, {f"workloads.{key}": {"kind": kind, **WORKLOADS[kind]}})


def set_workload_key(sections, key, name, value):
    return edited(sections, {f"workloads.{key}.{name}": value}) if key in sections.get("workloads", {}) else sections


def remove(sections, section, key):
    return edited(sections, {f"{section}.{key}": None})


def set_key(sections, path, value):
    return edited(sections, {path: value})


def mounted(sections):
    """Has each workload mount every volume."""
    volumes = sorted(sections.get("volumes", {}))
    volumes = [key for key in volumes if not sections["volumes"][key].get("delete")]
    return edited(sections, {f"workloads.{key}.volumes": volumes or None for key in sections.get("workloads", {})})


def _edit(function, *arguments):
    return st.tuples(
        st.just(function), *(each if isinstance(each, st.SearchStrategy) else st.just(each) for each in arguments)
    )


NEW_VOLUME = _edit(set_volume, _VOLUME, st.sampled_from(sorted(_SIZES)), _POLICY)
NEW_WORKLOAD = _edit(set_workload, _WORKLOAD, st.sampled_from(sorted(WORKLOADS)))
INCIDENTAL = st.sampled_from(
    [
        (set_workload, "tracking", "mlflow"),
        (remove, "workloads", "tracking"),
        (set_key, "registries.images", {"kind": "artifact-registry"}),
        (
            set_key,
            "registries.theirs",
            {"kind": "private", "server": "r.example.com", "username": "u", "passwordSecret": "pw"},
        ),
        (set_key, "workloads.x.roles", ["roles/bigquery.jobUser"]),
    ]
)
MOVES = st.one_of(
    _edit(rename_volume, _VOLUME),
    _edit(set_volume_key, _VOLUME, "name", st.sampled_from(["renamed", "renamed-again"])),
    _edit(set_volume_key, _VOLUME, "delete", True),
    _edit(set_key, "cluster.namespace", st.sampled_from([None, "team", "other"])),
    _edit(set_key, "pools.gpus.gpusPerNode", st.sampled_from([1, 2])),
)
_OTHER = st.sampled_from([(set_key, path, value) for path, values in _OTHER_KEYS.items() for value in values])
EDITS = st.lists(
    st.one_of(
        NEW_VOLUME,
        NEW_WORKLOAD,
        _OTHER,
        INCIDENTAL,
        MOVES,
        _edit(set_volume_key, _VOLUME, "onDestroy", _POLICY),
        _edit(set_volume_key, _VOLUME, "profile", st.sampled_from([None, "training", "checkpoints"])),
        _edit(set_volume_key, _VOLUME, "mountOptions", st.sampled_from([None, ["noatime"]])),
        _edit(resize, _VOLUME),
        _edit(mark_existing, _VOLUME),
        _edit(swap_volumes),
        _edit(remove, "volumes", _VOLUME),
        _edit(remove, "workloads", _WORKLOAD),
        _edit(set_workload_key, _WORKLOAD, "env", st.sampled_from([None, {"A": "b"}])),
        _edit(set_workload_key, "y", "after", st.sampled_from([None, ["x"]])),
    ),
    min_size=2,
    max_size=5,
)
"""Each is a function and its further arguments. One that `check` refuses, or that changes nothing, is skipped."""
