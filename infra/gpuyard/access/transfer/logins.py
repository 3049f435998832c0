"""Hands registry passwords to crane and the builders through a private, short-lived file, never as an argument."""

import base64
import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model.google_sign_in import SignIn

_HUB = "https://index.docker.io/v1/"

Logins = Mapping[str, str | SignIn]
"""`user:password` by a registry's host, or how to sign in to Google."""


@contextlib.contextmanager
def logged_in(logins: Logins) -> Iterator[dict[str, str]]:
    """Yields an environment in which these logins lie over the user's own, whose files are not changed."""
    docker_home = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    runtime = Path(os.environ.get("XDG_RUNTIME_DIR") or Path.home() / ".config")
    docker = _settings(docker_home / "config.json")
    podman = _settings(Path(os.environ.get("REGISTRY_AUTH_FILE") or runtime / "containers/auth.json"))
    ours = {
        _HUB if host in ("docker.io", "index.docker.io") else host: {
            "auth": base64.b64encode(_secret(login).encode()).decode()
        }
        for host, login in logins.items()
    }
    auths = (podman.get("auths") or {}) | (docker.get("auths") or {}) | ours
    helpers = {host: name for host, name in (docker.get("credHelpers") or {}).items() if host not in ours}
    with tempfile.TemporaryDirectory(prefix="gpuyard-login-") as folder:
        for entry in docker_home.glob("*"):  # Docker keeps its contexts and plugins there too
            if entry.name not in ("config.json", "auth.json"):
                Path(folder, entry.name).symlink_to(entry)
        # For Docker, a helper with no name makes it read the password from this file instead of the system's keychain.
        for_docker = docker | {"auths": auths, "credHelpers": helpers | dict.fromkeys(ours, "")}
        Path(folder, "config.json").write_text(json.dumps(for_docker))
        Path(folder, "auth.json").write_text(json.dumps({"auths": auths, "credHelpers": helpers}))
        yield {**os.environ, "DOCKER_CONFIG": folder, "REGISTRY_AUTH_FILE": f"{folder}/auth.json"}


def _secret(login: str | SignIn) -> str:
    from gpuyard.platforms.gke.client.login import GoogleLogin  # slow to load, and a preview does without

    return login if isinstance(login, str) else f"oauth2accesstoken:{GoogleLogin(login).token()}"


def _settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes().strip() or b"{}"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise GpuyardError(f"Cannot read your registry logins in {file}: {error}. Fix or remove that file.") from None
