import contextlib

import pytest

from gpuyard.sandbox.session import Sandbox
from tests.support import Deployment, make_project


@pytest.fixture
def sandboxed(tmp_path):
    """Makes a deployment of the given sections in a sandbox of its own, which is its `box`."""
    with contextlib.ExitStack() as stack:

        def make(sections, **other_stacks):
            project = make_project(tmp_path, dev=sections, **other_stacks)
            box = stack.enter_context(Sandbox(project, project.stack_files()))
            deployment = Deployment(project, box.copy)
            deployment.box = box
            return deployment

        yield make
