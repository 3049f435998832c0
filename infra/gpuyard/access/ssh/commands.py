"""The commands that an SSH session runs in a pod."""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence

from gpuyard.stack.manifests.agent import source_of
from gpuyard.stack.manifests.workspace import SETUP_FILE

NO_PYTHON = 127
# No login shell: on Debian, /etc/profile would drop the image's own PATH, and its Python with it.
_START = 'SHELL=$(command -v bash || command -v sh); export SHELL; exec "$SHELL" -c "$0" sh "$@"'
_AS_AFTER_SETUP = f"""\
[ -z "$BASH" ] || . {SETUP_FILE} 2>/dev/null
export USER="${{USER:-$(id -un 2>/dev/null)}}"
while [ "$1" != -- ]; do export "$1"; shift; done; shift"""
_GO_HOME = 'cd "$HOME" 2>/dev/null'
_GET_RSYNC = """\
command -v rsync >/dev/null || {
  echo 'gpuyard: the image has no rsync, so it is installed now' >&2
  [ "$(id -u)" = 0 ] || as_root='sudo -n'
  { { $as_root apt-get update && $as_root apt-get install -y --no-install-recommends rsync; } ||
    $as_root dnf install -y rsync || $as_root apk add rsync || conda install -y rsync; } </dev/null >/dev/null 2>&1
  command -v rsync >/dev/null ||
    { echo 'gpuyard: that failed. Add rsync to the image, or copy with scp or gpuyard cp.' >&2; exit 127; }
}"""
_FIND_PYTHON = (
    "python=$(command -v python3 || command -v python) ||"
    f" {{ echo 'gpuyard: this needs Python in the image' >&2; exit {NO_PYTHON}; }}"
)


def shell(variables: Mapping[str, str], terminal: bool) -> list[str]:
    """Returns the argv of a shell. On a terminal it starts in the working directory, and otherwise at home."""
    return _argv(variables, [*([] if terminal else [_GO_HOME]), 'exec "$SHELL"'])


def command(variables: Mapping[str, str], text: str) -> list[str]:
    before = [_GET_RSYNC] if re.match(r"rsync +--server\b", text) else []
    return _argv(variables, [_GO_HOME, *before, 'exec "$SHELL" -c "$1"'], text)


def script(name: str, *arguments: str) -> list[str]:
    """Returns the argv that runs one of `gpuyard.agent` in any pod. It is compressed, since it travels in a URL."""
    packed = base64.urlsafe_b64encode(zlib.compress(source_of(name).encode(), 9)).decode()
    source = f"import base64, zlib; exec(zlib.decompress(base64.urlsafe_b64decode('{packed}')))"
    return _argv({}, [_GO_HOME, _FIND_PYTHON, 'exec "$python" -I -S -c "$@"'], source, *arguments)


def _argv(variables: Mapping[str, str], lines: Sequence[str], *arguments: str) -> list[str]:
    assignments = (f"{name}={value}" for name, value in variables.items())
    return ["sh", "-c", _START, "\n".join([_AS_AFTER_SETUP, *lines]), *assignments, "--", *arguments]
