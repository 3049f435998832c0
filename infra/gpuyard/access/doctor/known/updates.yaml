# pulumi up and pulumi destroy

version-gone:
  sources: [pulumi]
  wordings: |
    (master|node|cluster) version:? \(?(?P<version>\d[-\w.]+)\)? is (unsupported|not (supported|available|valid))
    no valid versions with the prefix (?P<version>\S+)
    version must be one of ... supported versions
    version (?P<version>\d\S+) is (invalid|unsupported|not supported|not available) ... channel
  cause: GKE does not offer [[version {version}|that version]] in the release channel any more.
  fix: Remove cluster.version, or set one that gpuyard check --live -s {stack} lists.
  key: cluster.version

no-network:
  sources: [pulumi]
  wordings: |
    has no (sub)?network named
    (sub)?network \S+ (does not exist|not found|was not found)
    /(sub)?networks/\S+ was not found
    secondary range \S+ (not found|does not exist)
  cause: The network, the subnet or one of its ranges does not exist under that name.
  fix: Compare them with gcloud container subnets list-usable. A Shared VPC is named by its full path.
  key: cluster.network

range-overlap:
  sources: [pulumi]
  wordings: |
    invalid ipcidrrange: (?P<range>\S+) (conflicts|overlaps)
    (range|cidr|subnetworks?) ... (overlaps with|cannot overlap with|conflicts with existing subnet)
  cause: '[[The range {range}|A range of addresses]] overlaps another in the network or in one that is peered with it.'
  fix: Name free ranges in cluster.network, or in a file system's ipRange.
  key: cluster.network

bucket-name-taken:
  sources: [pulumi]
  wordings: |
    requested bucket name is not available
  cause: Someone else has a bucket of that name. Bucket names are shared by all of Google's customers.
  fix: Choose another name, or leave name out so that gpuyard generates one.
  key: volumes.NAME.name
  volumes: [bucket]

already-there:
  sources: [pulumi]
  wordings: |
    you already own it
    (error 409|code=409|subject of a conflict) ... already ?exists
    \(alreadyexists\)
    (creation failed|api server reported) ... already exists
  cause: A resource of that name already exists, but is not in this stack's state.
  fix: >-
    If an update was killed, run gpuyard repair -s {stack}. Otherwise choose another name, or use the cluster or
    volume with existing: true.
  vagueness: 1

peering-exists:
  sources: [pulumi]
  wordings: |
    cannot modify allocated ranges in createconnection
  cause: The network already has a connection for private service access, with other ranges.
  fix: Name one of that connection's ranges in the file system's ipRange.
  key: volumes.NAME.ipRange
  volumes: [filestore, lustre]

cluster-busy:
  sources: [pulumi]
  wordings: |
    operation \S+ is currently \w+ing
    running incompatible operation
    cluster_already_has_operation
    cluster is currently being (created|deleted|updated)
    resource \S+ is not ready, resourcenotready
  cause: Google is still busy with another operation on the resource.
  fix: Wait until gcloud container operations list shows it as done, and run the command again.
  state: waiting

rate-limit:
  sources: [pulumi]
  wordings: |
    error 4\d\d: (user )?rate limit exceeded
    ratelimitexceeded
    quota exceeded for quota (metric|group)
  cause: Google received too many requests from the project.
  fix: Wait a minute, and run the command again.
  state: waiting

google-outage:
  sources: [pulumi]
  wordings: |
    googleapi: (error|got http response code) 50[0234]
    internal error\. please try again or contact google support
  cause: Google's API failed on its own side.
  fix: Run the command again.
  state: waiting
  vagueness: 1

operation-timeout:
  sources: [pulumi]
  wordings: |
    timeout while waiting for state to become
  cause: Pulumi timed out, and Google may still be working on the operation.
  fix: When gcloud container operations list shows nothing running, run pulumi up --refresh -s {stack}.
  state: waiting
  vagueness: 1

error-state:
  sources: [pulumi]
  wordings: |
    in the error state
    not all instances running in igm
  cause: GKE made the cluster or the pool, but could not start its machines.
  fix: >-
    If the message gives no reason, read it with gcloud container operations list. Rule out quota with gpuyard check
    --live -s {stack}.
  vagueness: 2

refused-setting:
  sources: [pulumi]
  wordings: |
    googleapi: error 400
    responseerror: code=400
  cause: Google refuses one of the settings. The reason is in the message that doctor quotes.
  fix: Change the setting that the message names. If the stack file has no key for it, use patch.
  state: unknown
  vagueness: 2

firewall-holds-network:
  sources: [pulumi]
  wordings: |
    being used by \S{0,100}projects/(?P<owner>[-\w.:]+)/global/firewalls/(?P<rule>[-\w]+)
  cause: >-
    The network cannot be deleted while [[the firewall rule {rule}|a firewall rule]] is in it. GKE leaves rules named
    k8s- behind when a cluster is deleted before its load balancers.
  fix: >-
    [[Run gcloud compute firewall-rules delete {rule} --project {owner}|Delete the rule that the message names]], then
    gpuyard down -s {stack} again.

network-in-use:
  sources: [pulumi]
  wordings: |
    network resource \S+ is already being used by (?!\S+/firewalls/)(?P<user>[-\w./:]+)
    producer services ... still using this connection
  cause: The network cannot be deleted while [[{user}|something outside the stack]] uses it.
  fix: >-
    Delete what uses the network, or wait a few minutes if it has just been deleted. Then run gpuyard down -s {stack}
    again.

deletion-guard:
  sources: [pulumi]
  wordings: |
    deletion_?protection is set to true(?P<cluster>)
    without force_?destroy
    bucket you tried to delete (is|was) not empty
  cause: The state protects [[the cluster{cluster}|a bucket that is not empty, or the cluster]] from deletion.
  fix: >-
    To delete it anyway, [[remove deletionProtection from cluster.patch{cluster}|set onDestroy: delete]], run pulumi up
    -s {stack}, and destroy again.
  key: '[[cluster.patch{cluster}|volumes.NAME.onDestroy]]'
  volumes: [bucket]

locked:
  sources: [pulumi]
  wordings: |
    stack is currently locked by
    another update is currently in progress
  cause: Another update of the stack is running, or was killed while it ran.
  fix: Wait for that update to end. If it is no longer running, run gpuyard repair -s {stack}.

no-auth-plugin:
  sources: [status]
  wordings: |
    gke-gcloud-auth-plugin(\.exe)?,? (not found|which is needed for continued use of kubectl, was not found)
  cause: The program that signs in to GKE is not installed.
  fix: Run gcloud components install gke-gcloud-auth-plugin
  hides: [unreachable]

unreachable:
  facts: [unreachable]
  sources: [pulumi]
  wordings: |
    kubernetes cluster (is )?unreachable
    cannot reach the cluster
    the cluster answered (401|429|5\d\d)
    the server (is currently unable to handle|has received too many requests|was unable to return a response)
    the server has asked for the client to provide credentials
    an error on the server \(
    unable to connect to the server:
  cause: The cluster does not answer.
  fix: >-
    If it was deleted, run gpuyard down -s {stack} to destroy the rest, or gpuyard repair -s {stack} and then pulumi up
    to make it again. If it is there, check gcloud auth list, gke-gcloud-auth-plugin and the permission
    container.clusters.connect.

helm-no-cluster:
  sources: [pulumi]
  wordings: |
    (incompatible with|and got) kubernetes v?1\.20\.0(?![-+\w])
  cause: >-
    Helm did not get the cluster's version. v1.20.0 is its stand-in when it cannot reach the cluster, so the chart is
    not at fault.
  fix: >-
    Check that the kubeconfig works and that cluster.context names the right cluster: kubectl --context CONTEXT version.
    On GKE, check gcloud auth list and gke-gcloud-auth-plugin.
  key: cluster.context
  hides: [chart-version, unreachable]

chart-version:
  sources: [pulumi]
  wordings: |
    chart requires kubeversion: (?P<wanted>.{1,60}?) which is incompatible with kubernetes (?P<version>v?\d[-+\w.]{0,60}\w)
  cause: A chart does not support the cluster's version of Kubernetes[[. It needs {wanted}, and the cluster has {version}]].
  fix: Choose a version of the chart or the operator that supports the cluster, or upgrade the cluster.

no-operator:
  sources: [pulumi]
  wordings: |
    no matches for kind
    gvk is namespaced
    262144 bytes
  cause: The cluster lacks the CRDs of KubeRay, Kueue or a chart.
  fix: 'Set install: helm for that operator, or install it there first.'
  key: operators

helm-release-exists:
  sources: [pulumi]
  wordings: |
    cannot re-?use a name that is still in use
    another operation \(install/upgrade/rollback\) is in progress
    exists and cannot be imported into the current release
  cause: The chart is installed already, by someone else or by an update that was interrupted.
  fix: >-
    Find it with helm list --all --all-namespaces. Set install: existing to use an operator that is already installed.
    If the release is only half installed, uninstall it.
  key: operators

helm-not-ready:
  sources: [pulumi]
  wordings: |
    helm release (?P<release>\S+) was created,? but (failed to initialize|has a failed status)
  cause: The pods of [[the Helm release {release}|a Helm release]] did not become ready.
  fix: Find them with kubectl get pods --all-namespaces, and pass what kubectl describe says to gpuyard doctor --log -.
  key: operators
  state: unknown
  vagueness: 4

field-conflict:
  sources: [pulumi]
  wordings: |
    apply failed with \d+ conflicts?: conflicts? with (?P<manager>[^\s:]+)[^:]{0,80}: (- )?(?P<field>\.\S+)
    apply failed with \d+ conflict
  cause: '[[{manager} has taken over the field {field}.|Another program has taken over a field of the object.]]'
  fix: Undo the edit that was made by hand, or change runId to replace the object.
  key: workload.runId

finalizer:
  facts: [finalizer]
  sources: [pulumi]
  wordings: |
    finalizers might be preventing deletion
  cause: '[[{what}|An object]] cannot be deleted until its controller[[, which {state},]] releases it.'
  fix: >-
    If a destroy stopped at a team's namespace, run gpuyard down -s {stack} again, which releases all that is in it. If
    the finalizer is an operator's, bring that back with pulumi up -s {stack}, or remove what still uses the object.
    Remove any other with kubectl edit.
  key: operators
