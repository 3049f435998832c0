"""What every component shares."""

from typing import Any

import pulumi


class Component(pulumi.ComponentResource):
    """A component's class name and its children's names are part of their URNs, so neither may ever change."""

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        ours = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("pulumi_gpuyard."))
        super().__init__(f"gpuyard:index:{ours.__name__}", name, None, opts)

    def child(self, *after: pulumi.Resource | None, **options: Any) -> pulumi.ResourceOptions:
        """Options for a child that is created after, and deleted before, the given resources."""
        return pulumi.ResourceOptions(parent=self, depends_on=[each for each in after if each], **options)


def under_mocks() -> bool:
    """Under Pulumi's mocks there is no cluster to look into."""
    return isinstance(pulumi.runtime.settings.get_monitor(), pulumi.runtime.mocks.MockMonitor)
