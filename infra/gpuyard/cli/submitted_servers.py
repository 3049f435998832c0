"""What `gpuyard submit` does once it has submitted a workspace or a service."""

from gpuyard.agent.submission import Submission
from gpuyard.cli.printing import progress
from gpuyard.runs.own_servers import is_server, yield_home
from gpuyard.runs.proposal import Proposal
from gpuyard.runs.records import Records


def welcome(records: Records, proposal: Proposal, submission: Submission, name: str) -> None:
    """Says how to reach it. Raises GpuyardError, having stopped it, if another has just taken its home."""
    workload, stack = proposal.workload, records.stack
    if not is_server(workload):
        return
    yield_home(records, workload, submission)
    name = name if name in submission.runs else "RUN"
    if workload.spec.kind == "workspace":
        page = f", or gpuyard open -s {stack} {name}" if workload.page else ""
        progress(f"To use it: gpuyard ssh -s {stack} {name}{page}")
    elif workload.page:
        progress(f"Its address for other runs: http://{name}.{submission.namespace}.svc:{workload.page.port}")
        progress(f"To reach it from here: gpuyard open -s {stack} {name}")
    progress(f"To end it: gpuyard stop -s {stack} {name}")
