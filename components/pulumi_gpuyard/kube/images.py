"""Builds and mirrors a stack's images during an update, each before the first thing that runs it."""

from collections.abc import Iterable, Mapping
from functools import partial

import pulumi

from gpuyard.access.transfer import builder
from gpuyard.access.transfer import registry as registries
from gpuyard.access.transfer.logins import Logins
from gpuyard.plan import Plan
from gpuyard.plan.needed_images import needs_helper
from gpuyard.stack.model.plan import RegistryPlan
from pulumi_gpuyard.base.component import After, in_background
from pulumi_gpuyard.base.lookups import may_send, program_sign_in


class Images:
    """Builds and copies the images that a stack needs.

    It registers no resource: the registry itself is asked what it has, and no password reaches the state.
    """

    def __init__(self, plan: Plan, anchor: pulumi.Resource) -> None:
        """Starts nothing yet. `anchor` is any resource that all users of an image depend on anyway."""
        self._plan, self._anchor = plan, anchor
        self._builds = {build.reference: build for build in plan.builds.values()}
        self._passwords: Mapping[str, pulumi.Input[str]] = {}
        self._repositories: Mapping[str, pulumi.Input[str]] = {}
        self._pushes: dict[str, After] = {}

    def use(self, secrets: Mapping[str, pulumi.Input[str]], repositories: Mapping[str, pulumi.Input[str]]) -> None:
        """Takes the stack's secrets, and its repositories' ids by name.

        Without a password, the user's login is used.
        """
        registries = self._plan.registries.items()
        self._passwords = {key: secrets[name] for key, each in registries if (name := each.spec.password_secret)}
        self._repositories = repositories
        if needs_helper(self._plan):
            self.ready([self._plan.cluster.spec.helper_image])

    def ready(self, images: Iterable[str]) -> list[After]:
        """Returns what to wait for before running these images, given by the names that they have outside a mirror."""
        mirror = self._plan.cluster.mirror
        for image in (images := [each for each in images if each]):
            build = self._builds.get(image)
            registry = build.registry if build else mirror.registry if mirror and mirror.of(image) != image else None
            if registry and image not in self._pushes and may_send(needs_containers=True):
                self._pushes[image] = in_background(self.logins(registry), partial(self._supply, image), self._anchor)
        return [self._pushes[image] for image in images if image in self._pushes]

    def logins(self, target: RegistryPlan) -> pulumi.Output[Logins]:
        """Returns the logins for a push to `target`, once that exists.

        Other registries may hold the original, or a base image.
        """

        def by_host(passwords: dict[str, str]) -> Logins:
            ordered = sorted(self._plan.registries.values(), key=lambda each: each is target)
            return {
                each.host: f"{each.spec.username}:{passwords[each.key]}" if each.key in passwords else program_sign_in()
                for each in ordered
                if each.key in passwords or (each is target and each.spec.kind != "private")
            }

        exists = self._repositories.get(target.name, "")
        return pulumi.Output.all(exists, dict(self._passwords)).apply(lambda both: by_host(both[1]))

    def _supply(self, image: str, logins: Logins) -> None:

        target = self._plan.cluster.pulled(image)
        if registries.has(target, logins):
            return
        if build := self._builds.get(image):
            pulumi.log.info(f"Building {target} from {build.spec.build}")
            builder.build_and_push(build, logins, lambda line: pulumi.log.info(line, ephemeral=True))
        else:
            pulumi.log.info(f"Copying {image} to {target}")
            registries.mirror(image, target, logins)
