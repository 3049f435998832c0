"""The files of `code` are those that git would track, and a folder has one hash wherever it is read."""

import contextlib
import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from gpuyard.lifecycle.review.revision import checked_out
from gpuyard.stack.source import git as git_module
from gpuyard.stack.source.code import read_code, read_context
from gpuyard.stack.source.git import copy_git_settings
from tests.support import BASE, checked, commit_all, edited, make_project, write_files

NAMES = ["a", "b", "src", "a.py", "b.py", "x.bin", "a b", "é", "#x", "!x", "[a]", "*", ":x", "-x", "a\\b", "x ", "a\nb"]
NAMES.append(os.fsdecode(b"\xff"))
# What is never sent, whatever git says.
EXCEPTIONS = [".env", ".DS_Store", ".a.py.swp", "a.py~", "Pulumi.dev.yaml"]
EXCEPTED_FOLDERS = [".venv", "__pycache__", ".ipynb_checkpoints"]
GLOBS = ["*", "**", "*.py", "?", "[ab]", "[!a]*", "[[:alpha:]]", "a*", "\\#x", "\\!x", "\\[a]", "x\\ ", "[z-a]", "a "]


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return folder


def git(folder, *args):
    settings = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"]
    return os.fsdecode(subprocess.run(["git", *settings, *args], cwd=folder, check=True, capture_output=True).stdout)


def empty(names):
    return dict.fromkeys(names.split(), "")


def sent(root, folder=".", exclude=None):
    code = read_code(root / folder, root, exclude)
    assert not code.problem
    return set(code.sizes)


def refusal(root, code):
    (finding,) = checked(edited(BASE, {"workloads.train.code": code}), root).findings
    assert finding.severity == "error"
    return str(finding)


def drawn_lines(draw, most):
    def line():
        steps = draw.choices([*NAMES[:8], *GLOBS], k=draw.choice([1, 1, 1, 2, 3]))
        return draw.choice(["", "", "!"]) + draw.choice(["", "", "/"]) + "/".join(steps) + draw.choice(["", "", "/"])

    return [line() for _ in range(draw.randint(0, most))]


def draw_tree(draw, root, home):
    """Returns the code's folder, in a repository with ignore files in every place that git reads."""

    def ignore_file():
        return draw.choice(["", "\ufeff"]) + draw.choice(["\n", "\r\n"]).join(drawn_lines(draw, 3))

    (folder := root / draw.choice([".", "src", "a/[a]"])).mkdir(parents=True, exist_ok=True)
    git(root, "init", "-q")
    write_files(root, {".gitignore": ignore_file(), ".git/info/exclude": ignore_file()})
    write_files(home, {".config/git/ignore": ignore_file()})
    made = []
    for _ in range(40):
        above = draw.choices([*NAMES[:3] * 8, *NAMES, *EXCEPTED_FOLDERS], k=draw.randint(0, 3))
        name = draw.choice([*NAMES, *EXCEPTIONS, *[".gitignore"] * 3])
        with contextlib.suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
            write_files(folder, {"/".join([*above, name]): ignore_file()})
            made.append(folder.joinpath(*above, name))
    git(root, "--literal-pathspecs", "add", "--force", *(tracked := draw.sample(made, draw.randint(1, 4))))
    tracked[0].unlink()
    (folder / "link").symlink_to(draw.choice(NAMES))
    return folder


def listed(folder, *options):
    names = git(folder, "ls-files", "-z", *options).split("\0")[:-1]
    there = (name for name in names if os.path.lexists(folder / name))
    return {name for name in there if {*EXCEPTIONS, *EXCEPTED_FOLDERS}.isdisjoint(name.split("/"))}


def test_the_files_sent_are_those_that_git_lists(tmp_path, home):
    kept = ignored = 0
    for seed in range(60):
        folder = draw_tree(draw := random.Random(seed), root := tmp_path / str(seed), home)
        wanted = listed(folder, "-co", "--exclude-standard")
        assert set(read_code(folder, root).sizes) == wanted, seed
        kept, ignored = kept + len(wanted), ignored + len(listed(folder, "-co") - wanted)
        # `exclude` takes away what it would as the only ignore file of a repository in that folder.
        exclude = [line for line in drawn_lines(draw, 3) if not line.startswith("!")]
        got = set(read_code(folder, root, exclude).sizes)
        shutil.rmtree(root / ".git")
        git(folder, "init", "-q")
        (lines := home / "lines").write_text("\n".join(exclude))
        assert got == wanted & listed(folder, "-o", f"--exclude-from={lines}"), (seed, exclude)
    assert min(kept, ignored) > 200


@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize(
    ("ignores", "names", "wanted"),
    [
        ({".gitignore": "secrets.yaml", "p/.gitignore": "!configs/"}, "configs/secrets.yaml configs/a", "configs/a"),
        ({"p/.gitignore": "/*\n!/src"}, "x src/a src/.venv/b src/lib/.git/config", "src/a"),
        ({"p/.gitignore": "*\n!*/\n!*.py"}, "a.py x lib/b.py lib/y", "a.py lib/b.py"),
        ({"p/.gitignore": "[[:alpha:]]"}, "a 1", "1"),
        ({"p/.gitignore": "*a*a*a*a*a*a*a*a*a*b"}, f"{'a' * 200} {'a' * 200}b", "a" * 200),
    ],
)
def test_forms_of_gitignore(tmp_path, in_repository, ignores, names, wanted):
    write_files(tmp_path, ignores)
    write_files(tmp_path / "p", empty(names))
    if in_repository:
        git(tmp_path, "init", "-q")
    assert sent(tmp_path, "p") - {".gitignore"} == set(wanted.split())


def test_every_ignore_file_counts_and_a_tracked_file_outranks_them(tmp_path, home):
    write_files(tmp_path, empty("tracked.bin gone was-a-folder/x elsewhere/x"))
    commit_all(tmp_path)
    write_files(home, {".config/git/ignore": "global"})
    write_files(
        tmp_path, {".gitignore": "*.bin\nelsewhere", ".git/info/exclude": "local", **empty("x.bin local global")}
    )
    (tmp_path / "gone").unlink()
    shutil.rmtree(tmp_path / "was-a-folder")
    (tmp_path / "was-a-folder").symlink_to("elsewhere")
    assert sent(tmp_path) == {".gitignore", "tracked.bin", "elsewhere/x", "was-a-folder"}
    assert sent(tmp_path, exclude=["*.bin", "else*/", "!/local"]) == {".gitignore", "was-a-folder", "local"}


def test_a_folder_that_git_ignores_is_sent_only_if_exclude_says_so(tmp_path):
    write_files(tmp_path, {".gitignore": "out/", **empty("out/app/a out/app/lib/b out/app/.env")})
    commit_all(tmp_path)
    assert 'exclude: ["!*"]' in refusal(tmp_path, "out/app")
    assert sent(tmp_path, "out/app", ["!*"]) == {"a", "lib/b"}
    assert sent(tmp_path, "out/app", ["!/lib/"]) == sent(tmp_path, "out/app", ["!/lib/b"]) == {"lib/b"}


def test_litter_never_changes_the_hash(tmp_path):
    write_files(tmp_path, empty("a.py lib/b.py"))
    before = read_code(tmp_path, tmp_path).digest, read_context(tmp_path, None).digest
    litter = ".DS_Store ._a.py .a.py.swp .a.py.swo a.py~ #a.py# a.py.bak a.py.orig Thumbs.db .idea/x .vscode/x"
    write_files(tmp_path / "lib", empty(f"{litter} .ipynb_checkpoints/a.ipynb .pytest_cache/x .nfs000a"))
    (tmp_path / ".#a.py").symlink_to("ada@laptop.1")
    commit_all(tmp_path)
    assert (read_code(tmp_path, tmp_path).digest, read_context(tmp_path, None).digest) == before
    assert sent(tmp_path, exclude=["!/lib/.vscode/", "!*.bak"]) == {"a.py", "lib/b.py", "lib/.vscode/x"}
    assert ".git/HEAD" in sent(tmp_path, exclude=["!/.git"])


@pytest.fixture
def project(tmp_path):
    """Its code has a submodule, links that leave it, and a tracked file that .gitignore matches."""
    write_files(tmp_path / "library", {".gitignore": "*.so", "lib.py": "1"})
    commit_all(tmp_path / "library")
    project = make_project(root := tmp_path / "project")
    write_files(root, {"train/a.bin": "1", "common/util.py": "2", "common/tests/t.py": "", "settings": "3"})
    for name, target in {
        "common": "../common",
        "settings": "../settings",
        "data": "/data",
        "cache": "../cache",
    }.items():
        (root / "train" / name).symlink_to(target)
    (root / "common/back").symlink_to("../train")
    commit_all(root)
    git(root, "submodule", "add", "-q", str(tmp_path / "library"), "train/library")
    write_files(root, {".gitignore": "*.bin\n/cache", **empty("common/x.bin cache/x train/library/x.so")})
    commit_all(root)
    return project


def test_submodules_nested_repositories_and_links_bring_their_files(project):
    write_files(
        project.root, {"common/.env": "A=1", "train/nested/.gitignore": "b", **empty("train/nested/a train/nested/b")}
    )
    git(project.root / "train/nested", "init", "-q")
    code = read_code(project.root / "train", project.root, ["/common/tests", ".gitignore"])
    with tarfile.open(fileobj=io.BytesIO(code.archive())) as tar:
        found = {each.name: each.linkname or tar.extractfile(each).read() for each in tar}
    files = {"a.bin": b"1", "common/util.py": b"2", "settings": b"3", "library/lib.py": b"1", "nested/a": b""}
    assert found == files | {"data": "/data", "cache": "../cache", "common/back": "../train"}
    assert list(code.credentials) == ["common/.env"]
    assert "library/x.so" in sent(project.root, "train", ["!*.so"]) & sent(project.root, "train", ["!library/*.so"])


def test_a_link_out_of_the_repository_is_followed_only_by_name(tmp_path):
    write_files(tmp_path, empty("repo/a.py other/b.py"))
    (tmp_path / "repo/other").symlink_to("../other")
    commit_all(root := tmp_path / "repo")
    assert "'!/other'" in refusal(root, ".")
    assert sent(root, exclude=["/other"]) == sent(root, exclude=["other/"]) == {"a.py"}
    assert sent(root, exclude=["!/other"]) == {"a.py", "other/b.py"}


def test_the_hash_is_the_same_in_the_copy_for_diff_and_in_a_hook(project, tmp_path, monkeypatch):
    digest = read_code(project.root / "train", project.root).digest
    with checked_out(project, "HEAD") as base:
        assert read_code(base.root / "train", base.root).digest == digest
    assert git(project.root, "status", "--porcelain") == ""
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "library/.git"))
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/other")
    assert read_code(project.root / "train", project.root).digest == digest


@pytest.mark.parametrize("files", [{".config/git/ignore": "x"}, {".gitconfig": "[core]\nexcludesFile=~/i", "i": "x"}])
def test_the_hash_is_the_same_under_the_sandbox_s_home_and_after_git_init(tmp_path, home, monkeypatch, files):
    make_project(root := tmp_path / "project")
    write_files(home, files)
    write_files(root, {".gitignore": "y", **empty("train/a train/x train/y")})
    assert list((code := read_code(root / "train", root)).sizes) == ["a"]
    copy_git_settings(root, tmp_path / ".gitconfig")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_code(root / "train", tmp_path / "copy").digest == code.digest
    commit_all(root)
    assert read_code(root / "train", root).digest == code.digest


def test_without_git_only_a_folder_with_no_rules_is_read(tmp_path, monkeypatch):
    write_files(tmp_path, empty("plain/a plain/.venv/b plain/.DS_Store rules/a rules/sub/.gitignore repo/a"))
    commit_all(tmp_path / "repo")
    digest = read_code(tmp_path / "plain", tmp_path).digest
    monkeypatch.setenv("PATH", str(tmp_path))
    assert read_code(tmp_path / "plain", tmp_path).digest == digest
    for code in ("rules", "repo", {"path": "plain", "exclude": ["x"]}):
        assert "install git" in refusal(tmp_path, code)


def test_a_repository_that_git_distrusts_is_refused_in_git_s_words(tmp_path, monkeypatch):
    write_files(tmp_path, empty("a"))
    commit_all(tmp_path)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert f"safe.directory {tmp_path}" in refusal(tmp_path, ".")


def test_no_pattern_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(git_module, "MAX_CPU_SECONDS", 0.3)
    names = {"a/" * 60 + "x", "a" * 200}
    write_files(root := tmp_path / "code", dict.fromkeys(names, ""))
    lines = ["*a" * 9 + "*b", "**/a/" * 12 + "**/b"]
    write_files(tmp_path, {"dockerignore": "\n".join(lines)})
    assert set(read_context(root, tmp_path / "dockerignore").sizes) == sent(root, exclude=lines[:1]) == names
    excluding = read_code(root, root, lines)
    write_files(tmp_path, {".gitignore": "\n".join(lines)})
    for code in (excluding, read_code(root, tmp_path)):  # a git that matches these quickly has no need of the limit
        assert set(code.sizes) == names or "many *" in code.fix
