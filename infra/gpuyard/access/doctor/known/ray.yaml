# Ray and KubeRay

ray-memory:
  sources: [log, status]
  wordings: |
    killed due to (the node running low on memory|memory pressure)
    ray\.exceptions\.outofmemoryerror
    rayoutofmemoryerror
    exceeds the memory usage threshold
  cause: Ray killed a task or an actor, because its pod was running out of memory.
  fix: Raise memory, or run fewer tasks at once on each node.
  key: pod.memory

ray-version:
  sources: [log]
  wordings: |
    cluster was started with: ray: (?P<head>\S+) python: (?P<python>\S+) ... with: ray: (?P<own>\S+) python: (?P<other>\S+)
    version mismatch: the cluster was started
    (python minor versions|ray versions?) differs? between client and server
  cause: >-
    The nodes of the Ray cluster differ in Ray or Python[[: the head has Ray {head} on Python {python}, and this
    process Ray {own} on Python {other}]].
  fix: Use one image with a fixed tag, and keep Ray out of pip.
  key: workload.rayVersion

ray-resources:
  sources: [log]
  wordings: |
    no available node types can fulfill (resource|placement|cluster)
    could not find a node type to satisfy the request
    total available gpus \S+ is less than total desired
    cannot be scheduled right now
  cause: The program asks Ray for more than its workers have.
  fix: Give the workers more gpus, cpu or nodes, or ask for less in the program.
  key: workload.nodes
  vagueness: 2

ray-disk:
  sources: [log]
  wordings: |
    local object store is full
    objectstorefullerror
    outofdiskerror
    is over \d+% full ... object creation will fail
  cause: Ray's object store, or the disk that it spills to, is full.
  fix: If the store is full, raise shm and memory. If the disk is full, raise disk.
  key: pod.disk
  vagueness: 1

ray-runtime-env:
  sources: [log, status]
  wordings: |
    runtimeenvsetuperror
    failed to set ?up runtime environment
  cause: Ray could not install the job's packages or fetch its code.
  fix: Correct the pip key, or the program's runtime_env. The log has pip's own message.
  key: workload.pip
  vagueness: 2

ray-head-lost:
  sources: [log]
  wordings: |
    failed to connect to (the )?gcs (within|at address|server)
    timed out while waiting for gcs to become available
  cause: A Ray process cannot reach the head, which has not started yet or has died.
  fix: 'Read the head''s log: gpuyard logs {workload} --rank head -s {stack}. If it ran out of memory, raise head.memory.'
  key: workload.head
  state: unknown
  vagueness: 4

ray-worker-died:
  sources: [log]
  wordings: |
    actor died unexpectedly
    actor is dead because
    worker died (or was killed|unexpectedly) while executing
    has been marked dead because
  cause: A Ray worker died. Most often it ran out of memory, crashed, or lost its node.
  fix: 'Find its last lines with gpuyard logs {workload} --odd -s {stack}. If there are none, raise memory.'
  key: pod.memory
  state: unknown
  vagueness: 4

ray-spec:
  sources: [event, status]
  wordings: |
    the ray(cluster|job) (spec|metadata) is invalid
  cause: KubeRay refuses the workload. The reason is in the message that doctor quotes.
  fix: >-
    Correct the field that the message names. It comes from podPatch or startParams, or it needs another version of
    KubeRay.
  key: pod.podPatch

wget:
  sources: [event]
  wordings: |
    probe (failed|errored) ... wget: (command |executable file )?not found
  cause: KubeRay's health probe needs wget, which the image lacks.
  fix: Install wget in the image, or move to Ray 2.53 or later.
  key: pod.image
  hides: [no-program]

redis-cleanup:
  facts: [redis-cleanup]
  sources: [status, event]
  wordings: |
    failed to create redis cleanup job (?P<namespace>[-\w]+)/(?P<cluster>[-\w.]+)-redis-cleanup
    failed ?to ?create ?redis ?cleanup ?job
  cause: The Ray cluster cannot be deleted, because cleaning up its Redis keys fails.
  fix: >-
    [[Run kubectl patch rayclusters/{cluster} -n {namespace} --type=merge -p '{{"metadata":{{"finalizers":null}}}}'|Find
    it with kubectl get rayclusters --all-namespaces, and remove its finalizer]]. Its keys then stay in Redis.
  key: workload.faultTolerance
