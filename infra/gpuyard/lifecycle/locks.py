"""Breaks the lock that a killed Pulumi left on a stack, and never that of a live one."""

import contextlib
import getpass
import socket
from collections.abc import Callable
from typing import TypeVar

import psutil

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.engine import Engine, LockHolder, StackLocked
from gpuyard.lifecycle.console import Console
from gpuyard.stack.model.state import ROOT_TYPE, StackState

T = TypeVar("T")


class StillLocked(GpuyardError):
    """An update that may still be running holds the stack."""


def unlocking(engine: Engine, console: Console, action: Callable[[], T]) -> T:
    """Runs an action. If a dead process of this machine holds the lock, breaks that and runs the action again."""
    try:
        return action()
    except StackLocked as locked:
        alive = [each for each in locked.holders if not _has_ended(each)]
        if alive or not locked.holders:
            who = "".join(f", process {each.pid} of {each.user}@{each.host}" for each in alive)
            raise StillLocked(
                f"{engine.stack} is locked by another update{who}.",
                f"Wait for it to end. If you are sure that it has ended, run pulumi cancel -s {engine.stack}.",
            ) from None
    console.progress("Removing the lock of an update that is no longer running.")
    engine.unlock()
    return action()


def free_lock(engine: Engine, state: StackState, console: Console) -> None:
    """Makes sure that no update holds the stack. Raises StillLocked if one may still be running.

    Pulumi shows a lock only to a command that needs it, so this refreshes the stack's own entry, which changes nothing.
    """
    roots = state.of_type(ROOT_TYPE) or state.resources[:1]
    unlocking(engine, console, lambda: engine.refresh([each.urn for each in roots]))


def _has_ended(holder: LockHolder) -> bool:
    if holder.host != socket.gethostname() or holder.user not in (getpass.getuser(), psutil.Process().username()):
        return False
    with contextlib.suppress(psutil.Error):
        if psutil.Process(holder.pid).status() == psutil.STATUS_ZOMBIE:
            return True
    return not psutil.pid_exists(holder.pid)
