"""A path that is meant for a volume is refused unless the workload can write it there."""

import pytest

from gpuyard.base.findings import StackRefused
from gpuyard.base.keys import dotted
from gpuyard.runs.swept import require_sound_values
from tests.check.cases import RAY, V, W
from tests.support import BASE, checked, edited, errors

BARE = edited(BASE, {W + "volumes": None})
GUEST = {
    "workloads.ray": {"kind": "ray-cluster", "image": "rayproject/ray:2.53.0"},
    "workloads.train": {"kind": "ray-job", "rayCluster": "ray", "command": "python t.py --out /data/run"},
}
READ_ONLY = {W + "volumes": [{"name": "data", "readOnly": True}]}


def running(command):
    return {W + "command": command}


def other(**mount):
    return {"workloads.other": {"kind": "job", "image": "python:3.12", "volumes": [{"name": "data", **mount}]}}


@pytest.mark.parametrize(
    ("edits", "key"),
    [
        *(
            (running(command), "command")
            for command in (
                "python t.py --out /data/run",
                "python t.py --out=/data",
                'python t.py --out "/data/$GPUYARD_RUN_ID"',
                "python t.py trainer.dir=/data/run",
                "python t.py 'files=[/data/a,/data/b]'",
                "python t.py --db sqlite:////data/a.db",
                "python t.py --out ${OUT:-/data/run}",
                "python t.py --out //data/./run",
                "cd /data && python t.py",
                "echo done >/data/flag",
                "OUT=/data/run python t.py",
                "python -c \"open('/data/x', 'w')\"",
                "python - <<END\nopen('/data/x', 'w')\nEND",
                "bash -c 'cd /data; python t.py'",
                ["python", "t.py", "--out", "/data/run"],
                ["sh", "-c", "cp model.pt /data"],
            )
        ),
        ({W + "args": ["--out", "/data/run"]}, "args"),
        ({W + "kind": "job", W + "nodes": None, W + "command": None, W + "args": ["/data/run"]}, "args"),
        ({W + "setup": "mkdir -p /data/run"}, "setup"),
        ({W + "pip": ["-r /data/requirements.txt"]}, "pip"),
        ({W + "env": {"HF_HOME": "/data/hf"}}, "env.HF_HOME"),
        ({W + "env": {"PYTHONPATH": "/src:/data/lib"}}, "env.PYTHONPATH"),
        ({W + "env": {"FLAGS": "--lr 1 --out /data/run"}}, "env.FLAGS"),
        ({W + "workingDir": "/data/run"}, "workingDir"),
        (running("python t.py /mnt/shared/run") | {V + "mountPath": "/mnt/shared"}, "command"),
        (running("python t.py /results/run") | other(mountPath="/results", subPath="a"), "command"),
        (running("python t.py /data/run") | {W + "volumes": [{"name": "data", "mountPath": "/d"}]}, "command"),
        (running("python t.py --out /workspace/run") | {V + "mountPath": "/workspace"}, "command"),
        (RAY | running("python t.py /data/run"), "command"),
        (RAY | {W + "head": {"env": {"OUT": "/data/run"}}}, "head.env.OUT"),
        (GUEST, "command"),
        ({"workloads.train": {"kind": "workspace", "image": "python:3.12", "workingDir": "/data"}}, "workingDir"),
    ],
)
def test_a_path_on_a_volume_that_is_not_mounted_is_refused_with_the_mount(edits, key):
    (finding,) = errors(stack := edited(BARE, edits))
    assert (finding.rule, dotted(finding.path)) == ("not-mounted", W + key)
    assert errors(edited(stack, finding.edit)) == []


def test_one_edit_mounts_all_that_is_missing_and_keeps_the_rest():
    more = {"volumes.a": {"kind": "bucket"}, "volumes.b": {"kind": "bucket"}, W + "env": {"CACHE": "/b"}}
    first, second = errors(edited(BASE, more | READ_ONLY | running("python t.py /a/run")))
    mounts = [{"name": "data", "readOnly": True}, "b", "a"]
    assert first.edit == second.edit == {("workloads", "train", "volumes"): mounts}


@pytest.mark.parametrize(
    "edits",
    [
        *map(
            running,
            (
                "python t.py --out /database /data2 /tmp/data data/x ./data ../data /data/../tmp",
                'python t.py $HOME/data "$HOME"/data ${HOME}/data ~/data $(pwd)/data',
                "python t.py gs://bucket/data https://example.com/data http://data/x host:/data",
                "python t.py # --out /data/run",
                "echo nothing is in /data; sed /data/d list; awk '/data/ {print}' list",
                "ssh store ls /data",
                "gcsfuse other /data && python t.py --out /data/run",
                "python serve.py --route-prefix /data",
            ),
        ),
        {W + "env": {"PROMPT": "The files are in /data now", "URL_PREFIX": "/data"}},
        running("python /workspace/t.py") | {V + "mountPath": "/workspace"},
        running("/home/ray/bin/python t.py") | other(mountPath="/home"),
        running("python t.py > /tmp/log") | other(mountPath="/tmp"),
        running("python t.py --out /target/run")
        | {"volumes.data": {"kind": "filestore", "onDestroy": "keep", "copyFrom": "gs://some/thing"}},
        running("python t.py --root /data") | {W + "volumes": [{"name": "data", "mountPath": "/data/a"}]},
        running("python t.py --out /data/inner/run")
        | {W + "volumes": ["data"], "volumes.inner": {"kind": "bucket", "mountPath": "/data/inner"}},
        running("python t.py --out /data/run")
        | {
            W + "podPatch.spec": {
                "volumes": [{"name": "own", "nfs": {"server": "nas", "path": "/"}}],
                "containers": [{"name": "main", "volumeMounts": [{"name": "own", "mountPath": "/data"}]}],
            }
        },
        RAY | running("python t.py /data/run") | {W + "nodes": None, W + "workerGroups": {"a": {"volumes": ["data"]}}},
        GUEST | {"workloads.ray.volumes": ["data"]},
        READ_ONLY | running("python t.py --data /data/set --out /tmp/run < /data/list; cp /data/a /tmp"),
        READ_ONLY | running("tensorboard --logdir /data"),
    ],
)
def test_an_honest_stack_passes(edits):
    assert errors(edited(BARE, edits)) == []


@pytest.mark.parametrize(
    "edits",
    [
        running("python t.py --output_dir /data/run"),
        running("python t.py trainer.default_root_dir=/data/run"),
        running("python t.py | tee /data/log"),
        running("python t.py >> /data/log"),
        running("python t.py && cp -r out /data"),
        {W + "args": ["--out=/data/run"]},
        {W + "env": {"OUTPUT_DIR": "/data/run"}},
    ],
)
def test_output_to_a_read_only_mount_is_refused(edits):
    (finding,) = errors(stack := edited(BASE, READ_ONLY | edits))
    assert finding.rule == "read-only-output"
    assert errors(edited(stack, finding.edit)) == []
    (finding,) = errors(edited(BASE, {V + "readOnly": True} | edits))
    assert "remove volumes.data.readOnly" in finding.fix


@pytest.mark.parametrize("value", ["/data/b", "/tmp/$GPUYARD_RUN"])
def test_every_value_of_a_sweep_is_checked(value):
    plan = checked(edited(BARE, {W + "env": {"OUT": "/tmp/a"}})).plan()
    require_sound_values(plan, plan.workloads["train"], {"OUT": ["/tmp/a", "/tmp/b"]})
    with pytest.raises(StackRefused, match="--sweep OUT"):
        require_sound_values(plan, plan.workloads["train"], {"OUT": ["/tmp/a", value]})
