"""Says why a job is stuck or has failed: the cause, the evidence, and the key to change."""

from gpuyard.access.doctor.catalog import DIAGNOSES
from gpuyard.access.doctor.diagnosis import Problem, diagnose, diagnose_output, diagnose_unreachable, examine

__all__ = ["DIAGNOSES", "Problem", "diagnose", "diagnose_output", "diagnose_unreachable", "examine"]
