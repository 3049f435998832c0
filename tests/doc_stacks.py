"""The stacks on the manual's pages. Each is an edit of the project that the tutorial makes."""

import re
import textwrap

import yaml

from gpuyard.cli.scaffold.project import TEMPLATES, create_project
from tests.support import ROOT, write_files, write_stack

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each fenced block's language and text."""
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(text)) for _, language, text in found]


SNIPPETS = {
    f"{page.name}-{number}": text
    for page in PAGES
    for number, text in enumerate((text for language, text in blocks(page) if language == "yaml"), 1)
}


def _sections_in(text):
    config = yaml.safe_load(text)
    return {key.removeprefix("gpuyard:"): value for key, value in config.get("config", config).items()}


def _applied(old, new, levels):
    """As docs/concepts.md says: an entry with a `kind` replaces the old one, and any other adds its keys."""
    if not (levels and isinstance(old, dict) and isinstance(new, dict)) or "kind" in new:
        return new
    return old | {key: _applied(old.get(key), value, levels - 1) for key, value in new.items()}


def in_the_tutorial(snippet):
    """The sections of the tutorial's stack, once a reader has added the snippet."""
    return _applied(_sections_in((TEMPLATES / "Pulumi.gpu-dev.yaml").read_text()), _sections_in(snippet), 3)


def tutorial_project(folder, name):
    """Makes the tutorial's project with a snippet and its page's Dockerfiles, and returns the stack file."""
    create_project(folder, "my-project")
    (page,) = (each for each in PAGES if name.startswith(f"{each.name}-"))
    dockerfiles = [text for language, text in blocks(page) if language == "dockerfile"]
    write_files(folder, {text.split()[1]: text for text in dockerfiles})  # the first line is a comment with the path
    return write_stack(folder / "stacks", in_the_tutorial(SNIPPETS[name]), "gpu-dev")


def sections_of(snippet):
    """That stack with only the workloads that the snippet gives in full, and with their code in this repository."""
    whole = {key: each for key, each in _sections_in(snippet).get("workloads", {}).items() if "kind" in each}
    for each in whole.values():
        if isinstance(each.get("code"), str):
            each["code"] = f"examples/{each['code']}"
    return in_the_tutorial(snippet) | {"workloads": whole}


def is_complete(snippet):
    """Whether it has jobs, and each runs a script of this repository. The others stand for the reader's own code."""
    jobs = [each for each in sections_of(snippet)["workloads"].values() if each["kind"].endswith("job")]
    return bool(jobs) and all(_has_its_script(job) for job in jobs)


def _has_its_script(job):
    command, code = job.get("command"), job.get("code")
    scripts = re.findall(r"\S+\.py\b", str(command))
    return bool(command) and all(isinstance(code, str) and (ROOT / code / name).is_file() for name in scripts)


LAUNCHER_SNIPPETS = [text for text in SNIPPETS.values() if "code: launchers" in text]
RECIPES = {re.search(r"with_(\w+)\.py", text)[1]: sections_of(text)["workloads"]["train"] for text in LAUNCHER_SNIPPETS}
"""The manual's job for each launcher."""
