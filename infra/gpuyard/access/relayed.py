"""Reaches a server of the stack through a small pod in a team's namespace.

A member then needs no right in the stack's own namespace, and the network policies decide what the pod can reach.
"""

import contextlib
from collections.abc import Callable

from gpuyard.access.pods import PodMember
from gpuyard.access.transfer.helper import helper_pod
from gpuyard.agent.relay import STARTED
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import printable
from gpuyard.clients.kube import Kube, Object

_LISTEN_SECONDS = 120


class Relay(contextlib.ExitStack):
    """`job` is from `relay_job`. Its pod is removed on leaving."""

    def __init__(self, kube: Kube, job: Object, server: str, say: Callable[[str], None]) -> None:
        super().__init__()
        self._kube, self._job, self._server, self._say = kube, job, server, say

    def start(self) -> PodMember:
        """Starts the pod, in place of any earlier one, and returns it once it listens."""
        self.close()
        self._say(f"Starting a pod that connects to {self._server}.")
        pod = self.enter_context(helper_pod(self._kube, self._job, f"connects to {self._server}"))
        found = pod.run(["sh", "-c", f"until [ -e {STARTED} ]; do sleep 0.2; done; cat {STARTED}"], _LISTEN_SECONDS)
        if found.code:
            raise GpuyardError(
                f"The pod that connects to {self._server} did not start: {printable(found.output.strip())}",
                "Its image is cluster.helperImage, which needs sh and Python 3.9 or later.",
            )
        if found.output:
            self._say(f"{self._server} does not answer yet ({printable(found.output)}). It may be starting.")
        return pod
