"""The public front: turns a stack file, or plain data, into a checked plan."""

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding, StackRefused
from gpuyard.plan.checking import Checked, check, check_file, plan_stack
from gpuyard.stack.model.plan import Draft, Plan

__all__ = ["Checked", "Draft", "Finding", "GpuyardError", "Plan", "StackRefused", "check", "check_file", "plan_stack"]
