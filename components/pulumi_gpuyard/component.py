"""What every component shares."""

from typing import Any

import pulumi


class Component(pulumi.ComponentResource):
    """A component's class name and its children's names are part of their URNs, so neither may ever change."""

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None, type_name: str = "") -> None:
        super().__init__(f"gpuyard:index:{type_name or self.type_name()}", name, None, opts)

    @classmethod
    def type_name(cls) -> str:
        """A user's subclass keeps the name of the class of ours that it extends."""
        return next(each.__name__ for each in cls.__mro__ if each.__module__.startswith("pulumi_gpuyard."))

    def child(self, *after: pulumi.Resource | None, **options: Any) -> pulumi.ResourceOptions:
        """Options for a child that is created after, and deleted before, the given resources."""
        return pulumi.ResourceOptions(parent=self, depends_on=[each for each in after if each], **options)


def under_mocks() -> bool:
    """Under Pulumi's mocks there is no cluster to look into."""
    return isinstance(pulumi.runtime.settings.get_monitor(), pulumi.runtime.mocks.MockMonitor)
