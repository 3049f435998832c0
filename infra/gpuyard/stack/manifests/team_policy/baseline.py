"""Pod Security's level `baseline`, for a namespace in which Pod Security itself would refuse a fast network.

Each condition is about one `pod`, whose containers of every sort are in `pod.containers`.
"""

from collections.abc import Iterable

from gpuyard.stack.manifests.team_policy.cel import Checks, all_of, literal
from gpuyard.stack.resolve.team_pods import BASELINE_CAPABILITIES

_SELINUX_TYPES = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"]
_SYSCTLS = [
    "kernel.shm_rmid_forced",
    *(f"net.ipv4.{name}" for name in ("ip_local_port_range", "ip_local_reserved_ports", "ip_unprivileged_port_start")),
    *(f"net.ipv4.{name}" for name in ("ping_group_range", "tcp_syncookies", "tcp_fin_timeout", "tcp_rmem", "tcp_wmem")),
    *(f"net.ipv4.tcp_keepalive_{name}" for name in ("time", "intvl", "probes")),
]
_CONFINED = "['RuntimeDefault', 'Localhost']"
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle.?postStart", "lifecycle.?preStop")
_CONTEXTS = "(pod.containers + [pod.spec]).map(each, each.?securityContext.orValue({}))"


def checks(capabilities: Iterable[str], pinned: list[str]) -> Checks:
    """Returns all of `baseline` but its ban on hostPath. `capabilities` are allowed too, and any to a `pinned` name."""
    added = sorted(capabilities)
    allowed = literal(sorted({*BASELINE_CAPABILITIES, *added}))
    named = ", ".join(["those of Pod Security's baseline", *added])
    hosts = (f"each.?{name}.?{how}.?host.orValue('') == ''" for name in _HANDLERS for how in ("httpGet", "tcpSocket"))
    return {
        "A team's pod does not share its node's network, processes or IPC.": all_of(
            *(f"!pod.spec.?{field}.orValue(false)" for field in ("hostNetwork", "hostPID", "hostIPC"))
        ),
        "A team's pod is not privileged.": (
            f"{_CONTEXTS}.all(each, !each.?privileged.orValue(false)"
            " && !each.?windowsOptions.?hostProcess.orValue(false) && each.?procMount.orValue('Default') == 'Default')"
        ),
        f"A team's pod adds only these capabilities: {named}.": (
            f"pod.containers.all(each, each.name in {literal(pinned)}"
            f" || each.?securityContext.?capabilities.?add.orValue([]).all(name, name in {allowed}))"
        ),
        "A team's pod has no hostPort.": (
            "pod.containers.all(each, each.?ports.orValue([]).all(port, port.?hostPort.orValue(0) == 0))"
        ),
        "A team's pod names no host in a probe or a lifecycle hook.": f"pod.containers.all(each, {all_of(*hosts)})",
        "A team's pod is confined by seccomp, AppArmor and SELinux as Pod Security's baseline demands.": (
            f"{_CONTEXTS}.all(each, each.?seccompProfile.?type.orValue('RuntimeDefault') in {_CONFINED}"
            f" && each.?appArmorProfile.?type.orValue('RuntimeDefault') in {_CONFINED}"
            f" && each.?seLinuxOptions.?type.orValue('') in {literal(_SELINUX_TYPES)}"
            " && each.?seLinuxOptions.?user.orValue('') == '' && each.?seLinuxOptions.?role.orValue('') == '')"
            " && pod.metadata.?annotations.orValue({}).all(key,"
            " !key.startsWith('container.apparmor.security.beta.kubernetes.io/')"
            " || pod.metadata.annotations[key].matches('^(|runtime/default|localhost/.*)$'))"
        ),
        "A team's pod sets only the sysctls of Pod Security's baseline.": (
            f"pod.spec.?securityContext.?sysctls.orValue([]).all(each, each.name in {literal(_SYSCTLS)})"
        ),
    }
