"""The rules that only `check --live` applies. They are declared here so that `checks.ignore` knows them offline too."""

from gpuyard.base.findings import Rule

POLICY = Rule("org-policy", "With `--live`: the organisation's policies must allow all that the stack creates.")
UNJUDGED = Rule(
    "custom-policy", "With `--live`: lists the policies that gpuyard cannot check, so that you can read them yourself."
)
UNREAD = Rule("not-checked", "With `--live`: lists what was not checked because Google did not give the information.")
