"""The one sign-in to Google. It reads a stack's `gcp:` keys and the environment in the order of Google's provider."""

import contextlib
import json
import os
import threading
import warnings
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import google.auth
from google.auth import exceptions, identity_pool, impersonated_credentials
from google.auth.transport.requests import Request
from google.oauth2.credentials import Credentials
from requests import Session

from gpuyard.base.errors import GpuyardError
from gpuyard.base.programs import capture
from gpuyard.base.text import decode
from gpuyard.stack.model.google_sign_in import CREDENTIAL_VARIABLES, KEYS, LOG_IN, SignIn
from gpuyard.stack.spec.project import Project

_SCOPES = [f"https://www.googleapis.com/auth/{name}" for name in ("cloud-platform", "userinfo.email")]
"""The provider's. Without the second, a cluster knows a service account only by its number."""


class GoogleLogin:
    """One account's access tokens. `headers` go with each request, and `fix` says how to renew the login."""

    def __init__(self, sign_in: SignIn | None = None, token: str = "") -> None:
        """`token` is one that the provider has already got for this sign-in."""
        self.sign_in = sign_in or {}
        keys = _from_pulumi(self.sign_in["stack"]) if "stack" in self.sign_in else self.sign_in
        self._lock, self._transport, self.fix = threading.Lock(), Request(trusting_session()), LOG_IN
        self.project: str | None = None
        """The project that the credentials or gcloud's settings name."""
        with self._failing("No Google credentials can be used"):
            self._credentials = Credentials(token) if token else self._own_credentials(keys)
        account = keys.get("impersonateServiceAccount") or os.environ.get("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT")
        if account and not token:
            with self._failing("gcp:impersonateServiceAccountDelegates is not a list"):
                chain = _structure(keys.get("impersonateServiceAccountDelegates") or [])
                delegates = [f"projects/-/serviceAccounts/{each}" for each in chain]
            self._credentials = impersonated_credentials.Credentials(self._credentials, account, _SCOPES, delegates)
            self.fix = f"You need roles/iam.serviceAccountTokenCreator on {account}. If you have it: {self.fix}"
        override = str(keys.get("userProjectOverride", os.environ.get("USER_PROJECT_OVERRIDE"))).lower()
        billed = keys.get("billingProject") or os.environ.get("GOOGLE_BILLING_PROJECT")
        headers = {
            "X-Goog-User-Project": (override in ("1", "t", "true") and billed) or self._credentials.quota_project_id,
            "X-Goog-Request-Reason": keys.get("requestReason") or os.environ.get("CLOUDSDK_CORE_REQUEST_REASON"),
        }
        self.headers = {name: str(value) for name, value in headers.items() if value}

    def token(self) -> str:
        """Returns an access token, and renews it when it is about to expire."""
        with self._lock, self._failing("Google did not accept the credentials"):
            if not self._credentials.valid:
                self._credentials.refresh(self._transport)
            return str(self._credentials.token)

    @property
    def expiry(self) -> datetime | None:
        """When the last token expires, in UTC. None for one that was given."""
        return self._credentials.expiry  # type: ignore[no-any-return]

    def _own_credentials(self, keys: SignIn) -> Any:
        """Returns the credentials before any impersonation. A key beats every variable, and a token beats a file."""
        if external := keys.get("externalCredentials"):
            self.fix = "Renew gcp:externalCredentials."
            return _Federated(_structure(external)).credentials()
        names = ("accessToken", "credentials")
        given = {f"gcp:{name}": keys[name] for name in names if keys.get(name)} or {
            name: os.environ[name]
            for name in ("GOOGLE_OAUTH_ACCESS_TOKEN", *CREDENTIAL_VARIABLES)
            if os.environ.get(name)
        }
        source = next(iter(given), "GOOGLE_APPLICATION_CREDENTIALS")
        if given or os.environ.get(source):
            self.fix = f"Renew what {source} holds, or remove it. {LOG_IN}"
        if source.lower().endswith("token"):
            return Credentials(_file_or_text(given[source]).strip())
        with warnings.catch_warnings(action="ignore"):  # of a missing quota project, which GoogleRest supplies
            if not given:
                credentials, self.project = google.auth.default(_SCOPES)
                return credentials
            if not (text := _file_or_text(given[source])).lstrip().startswith("{"):
                raise ValueError(f"{source} is neither JSON nor the path of a JSON file")
            credentials, self.project = google.auth.load_credentials_from_dict(json.loads(text), _SCOPES)
            return credentials

    @contextlib.contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except exceptions.TransportError as error:
            raise GpuyardError(f"Cannot reach Google to sign in: {error}", "Check the network and any proxy.") from None
        except (exceptions.GoogleAuthError, LookupError, OSError, TypeError, ValueError) as error:
            raise GpuyardError(f"{what}: {error}", self.fix) from None


class _Federated:
    """Trades the identity token of `gcp:externalCredentials` for a service account's access token."""

    def __init__(self, keys: SignIn) -> None:
        self._keys, self._token = keys, str(keys["identityToken"])

    def credentials(self) -> Any:
        kind, audience = "urn:ietf:params:oauth:token-type:jwt", self._keys["audience"]
        own = identity_pool.Credentials(audience, kind, subject_token_supplier=self, scopes=_SCOPES)
        return impersonated_credentials.Credentials(own, self._keys["serviceAccountEmail"], _SCOPES)

    def get_subject_token(self, *_: object) -> str:
        return self._token


def trusting_session() -> Session:
    """Returns a session that trusts the authorities of $SSL_CERT_FILE, as the provider does, or else certifi's."""
    session = Session()
    session.verify = os.environ.get("SSL_CERT_FILE") or True
    return session


def _file_or_text(value: object) -> str:
    """Returns the content of the file that a value names, or else the value. The provider runs beside Pulumi.yaml."""
    project = Project.find(Path.cwd())
    file = os.path.join(project.root if project else "", os.path.expanduser(str(value)))
    return decode(Path(file).read_bytes()) if os.path.exists(file) else str(value)


def _structure(value: Any) -> Any:
    """Returns a list or mapping, which Pulumi delivers as JSON."""
    return json.loads(value) if isinstance(value, str) else value


def _from_pulumi(stack: str) -> SignIn:
    cause = f"Cannot read the secret gcp: keys, or the ESC environment, of {stack}"
    try:
        done = capture(["pulumi", "config", "--json", "--show-secrets", "--non-interactive", "--stack", stack])
    except OSError as error:
        raise GpuyardError(f"{cause}: {error}", "Install Pulumi.") from None
    if done.returncode:
        raise GpuyardError(f"{cause}: {done.stderr.strip()}")
    config = json.loads(done.stdout)
    return {key: config[f"gcp:{key}"].get("value") for key in KEYS if f"gcp:{key}" in config}
