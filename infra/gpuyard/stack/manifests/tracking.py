"""How an MLflow run gets the name of the run that logs it."""

import json
from collections.abc import Mapping

from gpuyard.stack.model.names import RUN_ID_VARIABLE, RUN_VARIABLE

CONTEXT_VARIABLE = "MLFLOW_RUN_CONTEXT"
"""MLflow's client gives these tags to each run that it starts. A name in the user's code goes first."""


def run_tags(variables: Mapping[str, object]) -> dict[str, str]:
    """Returns the variable to add to those of a job's pod, if that has a tracking server."""
    name, run_id = variables.get(RUN_VARIABLE), variables.get(RUN_ID_VARIABLE)
    if "MLFLOW_TRACKING_URI" not in variables or not isinstance(name, str) or not isinstance(run_id, str):
        return {}
    tags = {"mlflow.runName": name, "gpuyard.run": name, "gpuyard.runId": run_id}
    return {} if CONTEXT_VARIABLE in variables else {CONTEXT_VARIABLE: json.dumps(tags)}
