"""`make local-cluster`: a shell on the real-pod cluster."""

import os
import signal
import subprocess
from pathlib import Path

from gpuyard.stack.spec.project import Project
from tests.realpods import images
from tests.realpods.cluster import RealCluster

signal.signal(signal.SIGTERM, signal.default_int_handler)
with RealCluster() as cluster:
    project = Project.find(Path.cwd())
    copy = cluster.project_copy(project, project.stack_files())
    print(f"Try: gpuyard run -s local. The images are {images.PYTHON} and {images.RAY}; no other can be pulled.")
    signal.signal(signal.SIGINT, lambda *_: None)
    subprocess.run([os.environ.get("SHELL", "bash")], cwd=copy.root, env=copy.env, check=False)
