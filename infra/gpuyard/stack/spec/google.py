"""The names of things at Google that a stack file can point to: keys, service accounts and roles."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from gpuyard.stack.spec.base import Invalid, matching

_KEY = r"projects/[-a-z0-9.:]+/locations/[-a-z0-9]+/keyRings/[-\w]{1,63}/cryptoKeys/[-\w]{1,63}"
_ACCOUNT = r"[-a-z0-9]+@[-a-z0-9.]+\.gserviceaccount\.com"
_ROLE = r"(projects/[-a-z0-9.:]+/|organizations/\d+/)?roles/[A-Za-z0-9_.]+"


def _alone(pattern: str, wanted: str) -> BeforeValidator:
    """Recognises a name that was pasted with something around it, as Google's console and gcloud print it."""

    def check(value: Any) -> Any:
        found = re.search(pattern, value) if isinstance(value, str) else None
        if found and found[0] != value.strip() and re.fullmatch(r"(.*[:/])?\0([/?].*)?", value.replace(found[0], "\0")):
            raise Invalid(f"{value!r} has more than {wanted}", meant=found[0])
        return value

    return BeforeValidator(check)


def _with_prefix(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[a-z]+\.[A-Za-z0-9_.]+", value):
        raise Invalid(f"{value!r} lacks the roles/ that a role's name starts with", meant=f"roles/{value}")
    return value


KmsKey = Annotated[
    str, matching(_KEY, "projects/PROJECT/locations/REGION/keyRings/RING/cryptoKeys/KEY"), _alone(_KEY, "a key's name")
]
Account = Annotated[
    str,
    matching(_ACCOUNT, "a service account's address, such as NAME@PROJECT.iam.gserviceaccount.com"),
    _alone(_ACCOUNT, "an account's address"),
]
Role = Annotated[
    str,
    matching(_ROLE, "a role's id, such as roles/bigquery.dataViewer or projects/PROJECT/roles/NAME"),
    BeforeValidator(_with_prefix),
]
