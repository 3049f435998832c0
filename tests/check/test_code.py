"""Which files `code` and an image's folder send, and where large code goes."""

import io
import json
import os
import random
import subprocess
import tarfile

import pytest
import trustme

from gpuyard.migrations.sent_files import released_code, released_context
from gpuyard.plan import check_file
from gpuyard.stack.source import folder
from gpuyard.stack.source.code import read_code, read_context
from gpuyard.stack.spec.base import Secure
from pulumi_gpuyard import GkeCluster, GoogleIdentity, KubeTarget, Workload
from pulumi_gpuyard.program.inventory import record
from tests.program.waits import waits_in
from tests.support import BASE, checked, commit_all, edited, gpuyard, make_project, write_files

KEY = trustme.CA().private_key_pem.bytes().decode()
CREDENTIALS = {
    ".env": "TOKEN=1",
    "conf/.env.production": "TOKEN=1",
    "deploy/tls.yaml": f"key: |\n{KEY}",
    "deploy/[prod] account.json": json.dumps({"type": "service_account", "private_key": KEY}),
    "adc.json": json.dumps({"type": "authorized_user", "refresh_token": "1"}),
}
TOKEN = "hf_" + "aB" * 17
LOGINS = {
    ".aws/credentials": "[default]",
    "keys/aws.ini": f"# work\n[default]\naws_secret_access_key = {'aB3/' * 10}\n",
    ".kube/config": "kind: Config",
    "cluster.yaml": "current-context: a\nusers:\n- user:\n    token: abcdefgh1234\n",
    ".docker/config.json": "{}",
    "pull.json": json.dumps({"auths": {"example.com": {"auth": "dTpw"}}}),
    ".npmrc": "//example.com/:_authToken=abc",
    "kaggle.json": "{}",
    ".cache/huggingface/token": "abc",
    ".cache/huggingface/stored_tokens": "[a]",
    "hf.txt": f"{TOKEN}\r\n",
    "wandb_api_key.txt": "0123abcd" * 5,
    ".streamlit/secrets.toml": "",
    "terraform.tfstate": "{}",
}
HARMLESS = {
    "web/.npmrc": "always-auth=true\n//example.com/:_authToken=${NPM_TOKEN}",
    "README.md": f"export HF_TOKEN=hf_{'x' * 34} AWS_ACCESS_KEY_ID=AKIA{'A' * 9}EXAMPLE",
    "eos_token.txt": "<|endoftext|>",
    "model/config.json": "{}",
    "token.py": "",
    ".env.example": "TOKEN=",
    "parse.py": 'START = "-----BEGIN PRIVATE KEY-----"\nEND = "-----END PRIVATE KEY-----"',
    "train.py": "",
}
TOOLS = {".pulumi/stacks/dev.json": "{}", "gha-creds-0a1b.json": "{}"}
LARGE = {"weights/model.bin": random.Random(0).randbytes(1_100_000)}
EXISTING = {
    "cluster": {"kind": "existing", "context": "c"},
    "pools.a100.nodeSelector": {"gpu": "a100"},
    "volumes.data": {"kind": "claim", "name": "x", "existing": True},
}
REGISTRY = {
    "registries.harbor": {"kind": "private", "server": "registry.example.com", "username": "u", "passwordSecret": "p"},
    "secrets.p": Secure(),
}


def stack(code, **edits):
    return edited(BASE, {"workloads.train.code": code, **edits})


def sent(result):
    """The names in the archive itself."""
    with tarfile.open(fileobj=io.BytesIO(result.plan().workloads["train"].code.archive())) as tar:
        return set(tar.getnames())


def test_code_leaves_out_what_git_does(tmp_path):
    ignore = {
        ".gitignore": "*.bin\n/top\nbuild/\n*.py[cod]\n\\#*\n",
        "src/.gitignore": "data/\n!keep.bin\n/only\n**/deep/*.txt\ntrailing \n[z-a]\n!\nx\\\n",
        "src/a/.gitignore": "!*.pyc\n",
    }
    names = (
        "x.bin keep.bin top only data/x a/only a/data a/x.pyc x.pyc a/deep/x.txt a/deep/b/x.txt build #x trailing é x"
    )
    write_files(tmp_path, ignore | {f"src/{name}": "" for name in names.split()})
    commit_all(tmp_path)
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=tmp_path / "src", text=True)
    assert set(read_code(tmp_path / "src", tmp_path).sizes) == set(tracked.split("\0")[:-1])


def test_exclude_overrides_gitignore_both_ways(tmp_path):
    names = "a.py docs/x.md vendor/lib.py vendor/__pycache__/lib.pyc vendor/.git/HEAD gpuyard-results/dev/x"
    write_files(tmp_path, {".gitignore": "/vendor/\n", **dict.fromkeys(names.split(), "")})
    result = checked(stack({"path": ".", "exclude": ["./docs", "!/vendor/"]}), tmp_path)
    assert sent(result) == {".gitignore", "a.py", "vendor/lib.py"}


def test_a_run_changes_with_the_files_and_not_with_the_form_of_the_key(tmp_path):
    write_files(tmp_path, HARMLESS)
    plain, with_keys = (checked(stack(code), tmp_path).plan().workloads["train"] for code in (".", {"path": "."}))
    assert plain.run == with_keys.run
    write_files(tmp_path, {"train.py": "2"})
    assert checked(stack("."), tmp_path).plan().workloads["train"].run != plain.run


@pytest.mark.parametrize(("code", "more"), [(".", {}), (".", LARGE), ({"path": "."}, {})])
def test_a_credential_is_left_out_and_named(tmp_path, code, more):
    write_files(tmp_path, CREDENTIALS | HARMLESS | TOOLS | more)
    result = checked(stack(code), tmp_path)
    (warning,) = result.findings
    assert all(name in warning.message for name in CREDENTIALS)
    assert sent(result) == {*HARMLESS, *more}
    mended = checked(edited(stack(code), warning.edit), tmp_path)
    assert (mended.findings, sent(mended)) == ([], {*HARMLESS, *more})


@pytest.mark.parametrize("name", LOGINS)
def test_a_login_reaches_no_pod_and_no_builder_unless_it_is_named(tmp_path, name):
    write_files(tmp_path, {name: LOGINS[name], **HARMLESS})
    for code in (read_code(tmp_path, tmp_path), read_code(tmp_path, tmp_path, ["!*"]), read_context(tmp_path, None)):
        assert (set(code.sizes), list(code.credentials)) == (set(HARMLESS), [name])
    write_files(tmp_path, {".dockerignore": f"!{name}"})
    assert name in read_code(tmp_path, tmp_path, [f"!/{name}"]).sizes
    assert name in read_context(tmp_path, tmp_path / ".dockerignore").sizes


def test_a_link_does_not_hide_a_credential(tmp_path):
    write_files(tmp_path, {".env": "A=1", "src/a.py": ""})
    (tmp_path / "src/settings").symlink_to("../.env")
    assert sent(checked(stack("src"), tmp_path)) == {"a.py"}


def test_a_script_with_a_token_in_it_is_refused(tmp_path):
    write_files(tmp_path, {"train.py": f'login("{TOKEN}")', "Dockerfile": "FROM scratch"})
    built = {"registries.own.kind": "artifact-registry", "workloads.train.image": {"build": "."}}
    findings = checked(stack(".", **built), tmp_path).findings
    assert [(each.severity, each.message) for each in findings] == [("error", "there is a token in train.py")] * 2
    assert "train.py" in sent(checked(stack({"path": ".", "exclude": ["!/train.py"]}), tmp_path))
    assert sent(checked(stack(".", **{"checks.ignore": ["secret-file"]}), tmp_path)) == {"Dockerfile"}


def test_a_new_project_keeps_env_out_of_git_and_of_the_cluster(tmp_path):
    gpuyard("init", tmp_path)
    write_files(tmp_path, {"train/.env": "A=1"})
    result = check_file(tmp_path / "stacks/Pulumi.gpu-dev.yaml")
    assert (result.findings, ".env" in sent(result)) == ([], False)
    commit_all(tmp_path)
    assert b".env" not in subprocess.check_output(["git", "ls-files"], cwd=tmp_path)


def test_the_hashes_of_release_0_2_0_can_still_be_made(tmp_path):
    """The hashes here are from that release's own code."""
    files = {".gitignore": "*.bin", "src/.gitignore": "!lib/", "src/.env": "A=1", "src/.DS_Store": "", "src/a.py": "1"}
    write_files(tmp_path, files | {"src/lib/x.bin": "2", "src/kaggle.json": "{}", "src/lib-2.py": ""})
    plain, long = (released_code(tmp_path / "src", tmp_path, exclude).digest for exclude in (None, ["a.py"]))
    assert [each[:12] for each in (plain, long, released_context(tmp_path, None).digest)] == [
        "92c9c1827719",
        "337efba58345",
        "55c005d14a24",
    ]
    for name in (".gitignore", ".env", ".DS_Store", "kaggle.json"):
        (tmp_path / "src" / name).unlink()
    assert read_code(tmp_path / "src", tmp_path).digest == released_code(tmp_path / "src", tmp_path, None).digest


def test_only_its_own_name_sends_a_credential_on_purpose(tmp_path):
    write_files(tmp_path, CREDENTIALS | TOOLS | {".gitignore": "!*.json\n"})
    result = checked(stack({"path": ".", "exclude": ["!/.env", "!deploy/", "!*.json"]}), tmp_path)
    assert sent(result) == {".env", ".gitignore"}


def test_show_names_the_files(tmp_path):
    make_project(tmp_path, dev=stack({"path": "src"}))
    write_files(tmp_path / "src", {".env": "A=1", "train.py": "", **TOOLS, **{f"lib/{n}.py": "" for n in range(50)}})
    short, long = (gpuyard("show", *flags, cwd=tmp_path).stdout for flags in ([], ["--files"]))
    assert all(text in short for text in ("train.py", "lib/ (50 files)", "an environment file: .env", ": .pulumi/"))
    assert "lib/49.py" in long


def test_too_much_is_refused_unread_and_names_the_largest_folders(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.py": "1", "data/x": "", "checkpoints/last/y": ""})
    os.truncate(tmp_path / "data/x", 10**12)
    os.truncate(tmp_path / "checkpoints/last/y", 2 * 10**9)
    (finding,) = checked(stack("."), tmp_path).findings
    assert "data/ (1.0 TB), checkpoints/ (2.0 GB)" in finding.fix
    monkeypatch.setattr(folder, "MAX_ENTRIES", 2)
    (finding,) = checked(stack("."), tmp_path).findings
    assert "checkpoints/ (1 or more)" in finding.fix


def test_loops_end(tmp_path):
    write_files(tmp_path, {"src/a.py": ""})
    (tmp_path / "src/again").symlink_to("..")
    assert sent(checked(stack("src"), tmp_path)) == {"a.py", "again"}
    (tmp_path / "self").symlink_to("self")
    assert "levels of symbolic links" in checked(stack("self"), tmp_path).findings[0].message
    subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=tmp_path / "src", check=True)
    (tmp_path / "src" / ("d/" * 1100) / "x").touch()
    try:
        assert "folders deep" in checked(stack("src"), tmp_path).findings[0].message
    finally:
        subprocess.run(["rm", "-r", tmp_path / "src/d"], check=True)


def test_code_is_large_only_if_it_does_not_fit_packed(tmp_path):
    write_files(tmp_path, {"small/zeros": bytes(30_000_000), **LARGE})
    stores = [checked(stack(name), tmp_path).plan().workloads["train"].code_store for name in ("small", "weights")]
    assert [store and bool(store.bucket) for store in stores] == [None, True]


@pytest.mark.parametrize(
    ("edits", "place"),
    [
        ({}, "volume"),
        (REGISTRY | {"volumes.data.readOnly": True}, "registry"),
        (REGISTRY | {"cluster.codeRegistry": "harbor"}, "registry"),
    ],
)
def test_an_existing_cluster_keeps_large_code_where_the_stack_says(tmp_path, edits, place):
    write_files(tmp_path, LARGE)
    assert getattr(checked(stack(".", **EXISTING, **edits), tmp_path).plan().workloads["train"].code_store, place)


def test_an_existing_cluster_with_two_places_or_none_is_asked(tmp_path):
    write_files(tmp_path, LARGE)
    selected = EXISTING | {"pools.a100.nodeSelector": {"gpu": "a100"}}
    (finding,) = checked(two := stack(".", **selected, **REGISTRY), tmp_path).findings
    assert checked(edited(two, finding.edit), tmp_path).ok
    (finding,) = checked(stack(".", **selected, **{"volumes.data.readOnly": True}), tmp_path).findings
    assert "weights/ (1.1 MB)" in finding.fix


def test_a_job_on_a_standing_ray_cluster_is_held_to_what_ray_takes(tmp_path):
    write_files(tmp_path, {"big": ""})
    os.truncate(tmp_path / "big", 101 << 20)
    workloads = {
        "ray": {"kind": "ray-cluster", "image": "rayproject/ray:2.53.0"},
        "train": {"kind": "ray-job", "rayCluster": "ray", "command": "true", "code": "."},
    }
    assert [each.rule for each in checked(edited(BASE, {"workloads": workloads}), tmp_path).findings] == ["ray-upload"]


def test_an_image_gets_its_folder_as_docker_reads_it_but_no_credential(tmp_path):
    lines = "# comment\n*.md\n!README.md\n/data\n!data/small/*.csv\n**/*.log\n./tmp/\n**.ckpt\n"
    names = (
        "a.md README.md docs/b.md data/big data/small/x.csv data/small/y a/b/c.log tmp/x a/tmp/x .git/HEAD dist/x.whl"
    )
    write_files(tmp_path, {".gitignore": "dist\n", ".dockerignore": lines, **dict.fromkeys(names.split(), "")})
    write_files(tmp_path, CREDENTIALS | TOOLS | {"a/b/c.ckpt": ""})
    wanted = ".dockerignore .gitignore README.md docs/b.md data/small/x.csv a/tmp/x dist/x.whl"
    assert set(read_context(tmp_path, tmp_path / ".dockerignore").sizes) == set(wanted.split())


def test_components_bring_large_code_with_no_more_wiring(tmp_path):
    write_files(tmp_path, LARGE)
    plan = checked(stack("."), tmp_path).plan()

    def program():
        cluster = GkeCluster("cluster", plan.cluster, network="n", subnet="s")
        identity = GoogleIdentity("train", plan.workloads["train"], cluster=cluster)
        Workload("train", plan.workloads["train"], target=KubeTarget("main", plan, cluster=cluster), identity=identity)

    waits = waits_in(lambda: record("tests", "dev", program))["Job::train"]
    awaited = {name.partition("::")[0] for name in waits if "gpuyard-code" in name or "CodeArchive" in name}
    assert awaited == {"CodeArchive", "BucketIAMMember"}
