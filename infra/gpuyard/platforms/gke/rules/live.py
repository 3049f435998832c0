"""The rules that only `check --live` applies. They are declared here so that `checks.ignore` knows them offline too."""

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding, Rule

POLICY = Rule("org-policy", "With `--live`: the organisation's policies must allow all that the stack creates.")
UNJUDGED = Rule(
    "custom-policy", "With `--live`: lists the policies that gpuyard cannot check, so that you can read them yourself."
)
UNREAD = Rule("not-checked", "With `--live`: lists what was not checked because Google did not give the information.")


def unread(what: str, error: GpuyardError) -> Finding:
    """Returns a finding at no key, so that each of several is shown."""
    return UNREAD.warning((), f"{what} could not be checked: {error.cause}", error.fix or "try again")
