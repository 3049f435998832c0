# Buckets, file systems and disks

no-csi-driver:
  sources: [event]
  wordings: |
    driver name (?P<name>\S+) not found in the list of registered csi drivers
  cause: The storage driver[[ {name}]] is not running on the node. On a new node that is normal for a minute.
  fix: >-
    Wait. If the problem persists, switch the driver on in the cluster. If the stack created the cluster, run pulumi up
    --refresh -s {stack}.
  state: waiting
  vagueness: 1

no-sidecar:
  sources: [event]
  wordings: |
    failed to find the sidecar container
  cause: The pod mounts a bucket without the FUSE sidecar.
  fix: 'Give the pod the annotation gke-gcsfuse/volumes: "true", or mount the bucket through volumes.'
  key: pod.podPatch

sidecar-not-injected:
  sources: [event]
  wordings: |
    webhook failed to inject
  cause: GKE's webhook did not add the FUSE sidecar.
  fix: 'Recreate the pod: change runId, and run pulumi up -s {stack}.'
  key: workload.runId

no-workload-identity:
  sources: [event]
  wordings: |
    workload identity (federation )?is not enabled
  cause: The node has no workload identity, which a bucket's mount needs.
  fix: Switch on Workload Identity Federation for both the cluster and the node pool, or use a pool that the stack makes.
  key: pod.pool

impersonation:
  sources: [event, status, log, sidecar]
  wordings: |
    iam\.serviceaccounts\.getaccesstoken
    failed to prepare storage service
    storage service manager failed to setup service
    mountvolume\.setup failed ... code = unauthenticated
  cause: >-
    The pod cannot act as its Google account yet. The IAM binding is either missing or new; a new one takes a few
    minutes to work.
  fix: >-
    Wait five minutes. If the problem persists, run pulumi up --refresh -s {stack}. An account that you name in
    googleAccount must grant roles/iam.workloadIdentityUser to the pod.
  key: pod.volumes
  state: waiting

token-rate:
  sources: [event, sidecar]
  wordings: |
    sts returned 429
    security token service\] the request was throttled
  cause: Too many pods asked Google for a token at once. The mount is tried again.
  fix: Wait. If the problem persists, ask for more quota for the Security Token Service.
  state: waiting

metadata-server:
  sources: [event, sidecar]
  wordings: |
    failed to set ?up metadata service
    per-rpc creds failed due to error: compute: received 50\d
  cause: The node's metadata server was not ready when the bucket was mounted.
  fix: >-
    Wait. If the pod stays pending, change runId and run pulumi up -s {stack}. Newer GKE versions try again by
    themselves.
  key: workload.runId
  state: waiting

bucket-role:
  sources: [event, status, log, sidecar]
  wordings: |
    storage\.objects\.(list|get) (access|denied)
    code = permissiondenied desc = failed to get gcs bucket
  cause: The workload's account has no role on the bucket.
  fix: Mount the bucket through volumes, which grants one, and run pulumi up --refresh -s {stack}.
  key: pod.volumes

bucket-write:
  sources: [event, status, log, sidecar]
  wordings: |
    storage\.(objects|folders)\.(create|delete|update|rename) (access|denied)
    provided scope\(s\) are not authorized
    (fuseops\.\w+ error|create(child)?(file|dir)|(create|update|delete|copy|compose)objects?|closing writer|(flush|sync|write)file) ... (error 403|code = permissiondenied)
  cause: Google refuses the workload's write to the bucket.
  fix: >-
    Check that the mount is not readOnly, and run pulumi up --refresh -s {stack} to restore the account's role. A pool
    that the stack did not make must use GKE_METADATA.
  key: pod.volumes

uniform-access:
  sources: [event, log, sidecar]
  wordings: |
    requires that uniform bucket level access be enabled
  cause: The bucket has per-object access lists, which a pod's identity cannot write with.
  fix: Switch on uniform bucket-level access for the bucket, or use one that gpuyard creates.
  key: volumes.NAME.name
  volumes: [bucket]

no-bucket:
  sources: [event, sidecar]
  wordings: |
    failed to get gcs bucket (?P<name>\S+): storage: bucket doesn't exist
    bucket (doesn't|does not) exist
    invalid bucket name
  cause: There is no bucket [[named {name}|of that name]].
  fix: Correct the name. Variables are not expanded in a stack file.
  key: volumes.NAME.name
  volumes: [bucket]

mount-option:
  sources: [event, sidecar]
  wordings: |
    (sidecar container|gcsfuse) ... (flag provided but not defined|unknown flag): -{0,2}(?P<option>[-\w]+)
    code = invalidargument desc = (the sidecar container|gcsfuse)
  cause: Cloud Storage FUSE does not accept [[the mount option {option}|one of the mount options]].
  fix: Correct or remove that mount option.
  key: volumes.NAME.mountOptions
  volumes: [bucket]

mount-died:
  facts: [sidecar-out-of-memory]
  sources: [event, status, log, sidecar]
  wordings: |
    transport endpoint is not connected
    (gcsfuse|sidecar container) ... (signal: killed|terminated due to oomkilled)
    mountvolume\.setup failed ... code = resourceexhausted desc = (the sidecar|gcsfuse)
  cause: The FUSE process was killed, most likely for memory, and the mount is gone until the pod is recreated.
  fix: >-
    Leave more of the node's memory free, or raise the annotations gke-gcsfuse/memory-request and memory-limit in
    podPatch; then change runId.
  key: pod.memory
  hides: [out-of-memory]

cache-ownership:
  sources: [event, sidecar]
  wordings: |
    /gcsfuse-(cache|buffer)\S+ permission denied
  cause: The FUSE sidecar is not allowed to write to the volume that podPatch gives it for its cache.
  fix: Set securityContext.fsGroup in podPatch, to any number.
  key: pod.podPatch

cache-full:
  sources: [sidecar]
  wordings: |
    /gcsfuse-(cache|buffer)\S+ no space left on device
  cause: The disk under the bucket's file cache is full, so reads are slow.
  fix: Lower file-cache:max-size-mb, or give the pool more localSsds.
  key: volumes.NAME.mountOptions
  volumes: [bucket]
  state: warning

cache-too-small:
  sources: [sidecar]
  wordings: |
    size of the entry is more than the cache's maxsize
  cause: A file is larger than the bucket's file cache, so it is read from the bucket every time.
  fix: Raise file-cache:max-size-mb.
  key: volumes.NAME.mountOptions
  volumes: [bucket]
  state: warning

bucket-unreachable:
  sources: [event, sidecar]
  wordings: |
    setupbucket: (error in iterating through objects|buckethandle: storagelayout call failed)
  cause: The FUSE sidecar could not reach the bucket when it started.
  fix: >-
    Let the pod reach storage.googleapis.com and the metadata server, and check that no service mesh or network policy
    blocks them.
  key: pod.podPatch
  state: unknown
  vagueness: 1
  hides: [sidecar-failed]

sidecar-failed:
  sources: [event]
  wordings: |
    the sidecar container (failed with error|terminated due to)
    gcsfuse (exited|failed) with error
  cause: The FUSE sidecar ended with an error, and the mount is gone until the pod is recreated.
  fix: Read the log of the pod's container gke-gcsfuse-sidecar, fix the error that it reports, and change runId.
  key: workload.runId
  vagueness: 1

mount-retrying:
  sources: [event]
  wordings: |
    (mountvolume|nodepublishvolume) ... code = aborted
    aborted due to rate limit
    an operation with the given volume (key|id) \S+ already exists
  cause: The mount is delayed, because the driver is busy. This is normal.
  fix: Wait.
  state: waiting
  vagueness: 2
  hides: [mount-failed]

slow-mount:
  sources: [event, status]
  wordings: |
    failed to reserve container name
    createcontainererror:? context deadline exceeded
  cause: Creating the container takes more than two minutes, most often because a mount is slow.
  fix: Wait. The node tries again once the mount has answered.
  state: waiting
  vagueness: 1

sidecar-lingers:
  facts: [sidecar-lingers]
  cause: >-
    The work is done but the FUSE sidecar is not, so the GPUs are still held. A clean exit needs a node at version 1.29
    or later[[, and this one is at {version}]].
  fix: Upgrade the node pool, and delete the pod.
  key: cluster.version

rename-limit:
  sources: [log]
  wordings: |
    too many open files: \S+ ->
    (cannot move|rename) ... too many open files
    \.incomplete\w+; too many open files
  cause: >-
    A bucket without a hierarchical namespace refuses to rename a large folder. The "too many open files" error has
    nothing to do with ulimit.
  fix: Raise rename-dir-limit, or use a bucket that gpuyard creates.
  key: volumes.NAME.mountOptions
  volumes: [bucket]

ownership:
  sources: [log]
  wordings: |
    permissionerror: \[errno 13\]
    (cannot|can't) (create|touch|open) ... permission denied
  cause: >-
    The container's user is not allowed to write to that path. Most often another user owns the files; on a bucket, the
    account may also lack a role.
  fix: Write to a volume, or set the user or fsGroup in podPatch. A bucket takes uid and gid in mountOptions.
  key: pod.podPatch
  vagueness: 2

nfs:
  sources: [event]
  wordings: |
    mount failed: exit status 32
    mount\.(nfs4?|lustre): ... (timed out|access denied|no route to host|failed)
  cause: The file system cannot be reached from the node.
  fix: Check that it is on the cluster's network, and that its range overlaps no other.
  key: volumes.NAME.ipRange
  volumes: [filestore, lustre]

disk-type:
  sources: [event, status]
  wordings: |
    (pd|hyperdisk)-\w+ ... features are not compatible
    disk type cannot be used by \S+ machine type
  cause: The node's machine type cannot use that type of disk. The newest machines take only Hyperdisk.
  fix: Choose a storageClass with a disk type that it takes. A claim's class is fixed, so also rename the volume.
  key: volumes.NAME.storageClass
  volumes: [claim]

disk-count:
  sources: [event, status]
  wordings: |
    disks count should be less than or equal to
    exceed max volume count
    exceeded limit maximum_persistent_disks
  cause: The node has as many disks attached as it can take.
  fix: Wait for other pods to end, mount fewer claims, or use a larger machine.
  key: pod.volumes
  state: waiting

disk-in-use:
  sources: [event]
  wordings: |
    disk resource \S+ is already being used by
    multi-attach error
  cause: The disk is attached to another node, and can be on only one at a time.
  fix: Wait for the other pod to end. For several nodes at once, use a bucket or a file system.
  key: volumes.NAME.accessMode
  volumes: [claim]
  state: waiting

disk-zone:
  sources: [event, status]
  wordings: |
    volume node affinity conflict
    didn't match persistentvolume's node affinity
  cause: The claim's disk is in a zone where there is no node for the pod.
  fix: Give the pool the disk's zone, or use a bucket or a file system.
  key: pool.zones
  state: unknown
  vagueness: 3
  hides: [no-such-node]

access-mode:
  sources: [event]
  wordings: |
    only accessmodes \[ ... are supported
    specified multi writer with mount access type
    multi_node_multi_writer ... not supported
  cause: The claim's storage class cannot be mounted by many nodes at once.
  fix: 'Set accessMode: once, or use a class of a shared file system. A claim cannot change, so also rename the volume.'
  key: volumes.NAME.accessMode
  volumes: [claim]

unbound-claim:
  sources: [event, status]
  wordings: |
    storageclass(\.storage\.k8s\.io)? \S+ not found
    no storage class is set
    no volume plugin matched
    persistentvolumeclaims? \S+ not found
  cause: 'A claim has no volume: the claim or its storage class does not exist, or there is no default class.'
  fix: >-
    Choose a storage class from kubectl get storageclass. A claim's class is fixed, so also give the volume a new name.
  key: volumes.NAME.storageClass
  volumes: [claim]

claim-pending:
  sources: [event, status]
  wordings: |
    provisioningfailed
    failed to provision volume
    unbound (immediate )?persistentvolumeclaims
  cause: A claim has no volume yet. Making one can take minutes, and is tried again if it fails.
  fix: Wait. If the problem persists, read the events of kubectl describe pvc -n {namespace}.
  key: volumes.NAME.storageClass
  volumes: [claim]
  state: waiting
  vagueness: 2

mount-failed:
  sources: [event]
  wordings: |
    mountvolume\.(setup|mountdevice|teardown) failed for volume
    attachvolume\.attach failed
    unable to (attach or )?mount volumes
  cause: A volume could not be mounted or unmounted. The node keeps trying.
  fix: If the problem persists, look up the quoted message in the storage driver's documentation.
  key: pod.volumes
  state: unknown
  vagueness: 2
