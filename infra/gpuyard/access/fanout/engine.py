"""Finds out on each machine whether Docker or podman runs its containers."""

from collections.abc import Sequence

# Docker's client may be there without an engine, or be podman under that name.
_CHOOSE = """\
name=$1; shift
has() { command -v "$1" >/dev/null; }
if has docker && has podman; then
  if docker --version 2>/dev/null | grep -qi podman; then engine=podman
  elif docker container inspect "$name" >/dev/null 2>&1; then engine=docker
  elif podman container exists "$name" 2>/dev/null; then engine=podman
  elif docker version >/dev/null 2>&1; then engine=docker
  else engine=podman
  fi
elif has docker; then engine=docker
elif has podman; then engine=podman
else echo "Neither docker nor podman is on this machine's PATH. Install one, or work without a container." >&2; exit 127
fi
"""
_EXEC = """\
if ! state=$($engine container inspect --format '{{.State.Running}}' "$name" 2>&1); then
  case $state in *[Nn]'o such container'* | *[Nn]'o such object'*) ;; *) echo "$state" >&2; exit 125 ;; esac
fi
case $state in *true) exec $engine exec $input "$name" "$@" ;; esac
echo "No container $name is running here. Start it with: gpuyard hosts start --container $name --image IMAGE" >&2
exit 125
"""


def with_engine(container: str, script: str, *arguments: str) -> list[str]:
    """Returns a command that runs a shell script with `$engine` and the container's `$name` set."""
    return ["sh", "-c", _CHOOSE + script, "gpuyard", container, *arguments]


def inside(container: str, argv: Sequence[str], stdin: bool = False) -> list[str]:
    """Returns a command that runs `argv` in a container."""
    return with_engine(container, f"input={'--interactive' if stdin else ''}\n{_EXEC}", *argv)
