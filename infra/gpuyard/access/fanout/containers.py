"""Starting an idle container on every machine, and removing it again."""

from collections.abc import Sequence

from gpuyard.access.fanout.engine import with_engine
from gpuyard.access.fanout.member import Result, on_all
from gpuyard.access.fanout.ssh import SshMember
from gpuyard.stack.model.names import digest

_LABEL = "gpuyard.hosts"
# podman spells an image's name out in full, so the image's id is compared too.
_REUSE = """\
image=$1 options=$2; shift 2
if has=$($engine container inspect --format '{{.Config.Image}} {{.Image}}' "$name" 2>/dev/null); then
  id=$($engine image inspect --format '{{.Id}}' "$image" 2>/dev/null)
  if [ "${has% *}" = "$image" ] || [ "${has#* }" = "$id" ]; then
    had=$($engine container inspect --format '{{index .Config.Labels "gpuyard.options"}}' "$name")
    if [ $# -gt 0 ] && [ "$had" != "$options" ]; then
      echo "a container of this name may lack these options; leave them out, remove it, or choose another name" >&2
      exit 1
    fi
    $engine start "$name" >/dev/null && echo running; exit
  fi
  echo "a container of this name has the image ${has% *}; remove it, or choose another name" >&2; exit 1
fi
"""
# podman may accept --gpus and ignore it, and by default allows only 2048 threads. It has no daemon to lift the user's
# own limits, and one --ulimit makes it forget those in containers.conf, so it is given all that the user may have.
_LIMITS_AND_GPUS = """\
gpus=--gpus=all own=--ulimit=memlock=-1
if [ $engine = podman ]; then
  gpus='--device=nvidia.com/gpu=all --security-opt=label=disable'
  own=$(ulimit -l unlimited 2>/dev/null; awk '
    function most(name, n) { if (n == "unlimited") n = -1; print "--ulimit=" name "=" n ":" n }
    /^Max locked memory/ { most("memlock", $5) }
    /^Max open files/ { most("nofile", $5 < 1048576 ? $5 : 1048576) }
    /^Max processes/ { most("nproc", $4) }' /proc/self/limits)
  own="$own --pids-limit=0"
fi
if has nvidia-smi || [ -e /dev/nvidiactl ]; then own="$own $gpus"; fi
if [ -d /dev/infiniband ]; then own="$own --device=/dev/infiniband"; fi
"""
# What the user's options name is left to them: an engine refuses a second mount at one path.
_NPUS = """\
if [ -e /dev/davinci_manager ]; then
  case "$*" in */dev/davinci[0-9]*) chips= ;; *) chips='/dev/davinci[0-9]*' ;; esac
  for path in $chips /dev/davinci_manager /dev/devmm_svm /dev/hisi_hdc; do
    case "$* " in *"$path"[:\\ ]*) ;; *) [ ! -e $path ] || own="$own --device=$path" ;; esac
  done
  for path in /usr/local/Ascend/driver /usr/local/dcmi /usr/local/bin/npu-smi /usr/local/sbin/npu-smi \\
    /etc/ascend_install.info /etc/hccn.conf; do
    case "$* " in *[:=]"$path"[:,\\ ]* | *[:=]"$path"/[:,\\ ]*) ;;
      *) [ ! -e $path ] || own="$own --volume=$path:$path:ro" ;;
    esac
  done
fi
"""
_CREATE = f"""\
$engine run --detach --init --name="$name" --label={_LABEL}=1 --network=host --ipc=host --cap-add=IPC_LOCK \\
  --label=gpuyard.options="$options" $own "$@" --entrypoint=sleep -- "$image" infinity >/dev/null && echo running
"""
_REMOVE = f"""\
all=$($engine ps --all --format '{{{{.Names}}}}') || exit
echo "$all" | grep -qxF "$name" || {{ echo "not there"; exit; }}
if ! $engine ps --all --filter label={_LABEL} --format '{{{{.Names}}}}' | grep -qxF "$name"; then
  echo "$name lacks the label that gpuyard hosts start gives. To remove it anyway: $engine rm --force $name" >&2; exit 1
fi
$engine stop "$name" >/dev/null && $engine rm --force "$name" >/dev/null && echo removed
"""


def start(machines: Sequence[SshMember], name: str, image: str, options: Sequence[str]) -> list[Result]:
    """Starts an idle container on each machine, with that machine's GPUs or NPUs, network and shared memory."""
    argv = with_engine(
        name, _REUSE + _LIMITS_AND_GPUS + _NPUS + _CREATE, image, digest(list(options), length=16), *options
    )
    return on_all(machines, lambda each: each.run(argv, None))


def remove(machines: Sequence[SshMember], name: str) -> list[Result]:
    """Stops and deletes a container that `start` made, and no other."""
    return on_all(machines, lambda each: each.run(with_engine(name, _REMOVE), None))
