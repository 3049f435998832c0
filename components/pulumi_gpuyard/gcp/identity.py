"""A workload's Google service account. Every grant adds one member, so that no stack can strip another's."""

import re
from collections.abc import Mapping

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.grants import bucket_roles
from gpuyard.stack.model.plan import WorkloadPlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.lookups import once
from pulumi_gpuyard.gcp.borrowed_cluster import FoundCluster
from pulumi_gpuyard.gcp.cluster import GkeCluster


class GoogleIdentity(Component):
    """A workload's Google account, bound to its Kubernetes account, with a grant on each bucket that it mounts.

    An account that the plan gives is only bound, and gets grants on the stack's own buckets alone.
    `buckets` gives, by the name in the plan, the name to use instead: an Output of a bucket made elsewhere.
    `namespace` is the workload's, if that is not the stack's own.
    """

    token = "gpuyard:index:GoogleIdentity"

    def __init__(
        self,
        name: str,
        plan: WorkloadPlan,
        *,
        cluster: GkeCluster | FoundCluster,
        buckets: Mapping[str, pulumi.Input[str]] | None = None,
        namespace: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, opts)
        self._cluster, home = cluster, cluster.plan
        self.given = plan.spec.google_account
        """The account's address, if the stack did not make it."""
        names = {bucket: (buckets or {}).get(bucket, bucket) for bucket in plan.grants}
        account, shared = None, []
        if self.given:
            self.email, self.member = map(pulumi.Output.from_input, (self.given, f"serviceAccount:{self.given}"))
            own = (each for each in bucket_roles(plan) if each[0] in plan.own_buckets)
            shared = [self.shared_grant(bucket, names[bucket], role) for bucket, role in own]
        else:
            account = self._create(name, plan, names)
            self.email, self.member = account.email, account.member
        gcp.serviceaccount.IAMMember(
            # Under another name, so that the old binding is not replaced after its account has gone.
            f"{name}.given" if self.given else name,
            service_account_id=account.name if account else _path_of(str(self.given)),
            role="roles/iam.workloadIdentityUser",
            member=f"serviceAccount:{cluster.identity_pool}[{namespace or home.namespace}/{plan.account}]",
            # The project's identity pool appears only with its first cluster. An account's policy goes with it.
            opts=self.child(cluster.resource, *shared, deleted_with=account),
        )
        self.register_outputs({"email": self.email})

    def shared_grant(self, bucket: str, real_name: pulumi.Input[str], role: str) -> pulumi.Resource:
        """Gives a given account a role on one of the stack's buckets.

        Several workloads may have that account. They share the grant, or removing one would revoke the others'.
        """
        name = f"{self.given}.{bucket}.{role.rpartition('.')[2]}"
        return once(
            ("bucket grant", name),
            lambda: gcp.storage.BucketIAMMember(
                name, bucket=real_name, role=role, member=self.member, opts=self._cluster.child()
            ),
        )

    def _create(
        self, name: str, plan: WorkloadPlan, buckets: Mapping[str, pulumi.Input[str]]
    ) -> gcp.serviceaccount.Account:
        home = self._cluster.plan
        account = gcp.serviceaccount.Account(
            name,
            account_id=plan.google_account,
            project=home.project,
            display_name=f"{plan.key} in {home.names.prefix}",
            opts=self.child(),
        )
        for bucket, role in bucket_roles(plan):
            gcp.storage.BucketIAMMember(
                f"{name}.{bucket}" if role.startswith("roles/storage.object") else f"{name}.{bucket}.settings",
                bucket=buckets[bucket],
                role=role,
                member=account.member,
                opts=self.child(),
            )
        for role in dict.fromkeys(plan.spec.roles):
            gcp.projects.IAMMember(
                f"{name}.{role}", project=home.project, role=role, member=account.member, opts=self.child()
            )
        return account


def _path_of(account: str) -> str:
    """Returns an account's path. Where its address does not name the project, `-` has Google find that."""
    found = re.fullmatch(r".+@([^.]+)\.iam\.gserviceaccount\.com", account)
    return f"projects/{found[1] if found else '-'}/serviceAccounts/{account}"
