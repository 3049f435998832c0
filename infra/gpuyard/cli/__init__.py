"""The `gpuyard` command. It only parses options, calls the layers below, and prints."""

from gpuyard.base.system import exit_if_unsupported
from gpuyard.cli.ending import safe_exit


def main() -> None:
    exit_if_unsupported()
    with safe_exit():
        from gpuyard.cli import app

        app.main()
