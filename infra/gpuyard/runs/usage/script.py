"""The shell script that `top` keeps running in each pod. It starts no program but nvidia-smi.

It answers each line of its input, and ends with that input. `counters` is answered on standard error. `gpus` is
answered on standard output and from the background, so that an nvidia-smi that hangs does not hold up the counters.
"""

from gpuyard.runs.usage.nvidia import QUERY
from gpuyard.stack.manifests import driver

END = "gpuyard-end"
"""The last line of each answer."""

# A container usually has its own cgroup at the top of the mount. A privileged one sees the node's whole tree.
SCRIPT = f"""\
{driver.FIND}
top=$1/sys/fs/cgroup
if [ -e "$top/cgroup.controllers" ]; then cpu=$top memory=$top; else cpu=$top/cpuacct memory=$top/memory; fi
while IFS=: read -r _ names path; do
  case ,$names, in
    ,,) [ -e "$top/cgroup.controllers" ] && [ -d "$top$path" ] && cpu=$top$path memory=$top$path ;;
    *,cpuacct,*) [ -d "$cpu$path" ] && cpu=$cpu$path ;;
    *,memory,*) [ -d "$memory$path" ] && memory=$memory$path ;;
  esac
done < "$1/proc/self/cgroup"
show() {{
  [ -r "$1" ] && while read -r line; do
    case $line in "$2"*) echo "${{1##*/}} $line"; return ;; esac
  done < "$1"
}}
counters() {{
  show "$1/proc/uptime" ""
  if show "$memory/memory.current" ""; then
    show "$cpu/cpu.stat" "usage_usec "; show "$memory/memory.stat" "inactive_file "
  else
    show "$cpu/cpuacct.usage" ""; show "$memory/memory.usage_in_bytes" ""
    show "$memory/memory.stat" "total_inactive_file "
  fi
}}
gpus() {{
  command -v nvidia-smi >/dev/null || {{ echo "the pod has no nvidia-smi"; return; }}
  found=$(nvidia-smi --query-gpu={QUERY} --format=csv 2>&1)
  printf '%s\\n' "$found"
  case $found in *Enabled*) nvidia-smi 2>&1 ;; esac
}}
while read -r asked; do
  case $asked in
    counters) {{ counters "$1"; echo {END}; }} >&2 ;;
    gpus) wait; {{ gpus; echo; echo {END}; }} & ;;
    *) exit ;;
  esac
done
"""


def command(root: str = "") -> list[str]:
    """Returns the argv. `root` is the folder that has /proc and /sys."""
    return ["sh", "-c", SCRIPT, "gpuyard-top", root]
