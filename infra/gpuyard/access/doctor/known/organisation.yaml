# Sign-in, permissions and organisation policies

signed-out:
  sources: [pulumi]
  wordings: |
    oauth2: (cannot fetch token|invalid_grant)
    reauth(entication)? (related error|failed|is needed|required)
    could not find default credentials
    default credentials were not found
    failed to load application credentials
    request had invalid authentication credentials
    executable (gke-gcloud-auth-plugin|sh) failed with exit code
  cause: You are not signed in to Google, or the sign-in has expired.
  fix: Run gcloud auth login --update-adc
  hides: [unreachable]

no-billing:
  sources: [pulumi]
  wordings: |
    billing (must be|to be|is not) enabled
    billing account for (the owning )?project (\S+ )?is (disabled|not found|not open)
    has billing disabled
    (absent|closed) billing account
    billing_(disabled|not_found|not_open)
  cause: The project has no open billing account.
  fix: Link one at https://console.cloud.google.com/billing/linkedaccount.

quota-project:
  sources: [pulumi]
  wordings: |
    api requires a quota project
    authenticated using end user credentials
  cause: Your Google sign-in has no quota project, which Google needs to count your requests against.
  fix: Run gcloud auth application-default set-quota-project {project}
  hides: [api-off]

api-off:
  sources: [event, status]
  wordings: |
    has not been used in project ... /apis/api/(?P<api>\w+)\.googleapis\.com
    service: (?P<api>\w+)\.googleapis\.com ... service_disabled
    service_disabled ... service: (?P<api>\w+)\.googleapis\.com
    api \[(?P<api>\w+)\.googleapis\.com\] (is )?not enabled
    has not been used in project
    api (is not enabled|has not been enabled)
    service_disabled
  cause: '[[The API {api}.googleapis.com|An API that the stack needs]] is off in the project.'
  fix: >-
    [[Run gcloud services enable {api}.googleapis.com|Switch on the API that the message names, or set enableApis:
    true.]]
  key: cluster.enableApis

policy-secure-boot:
  sources: [event, status]
  wordings: |
    compute\.requireshieldedvm
    secure boot is not enabled
  cause: Your organisation allows only machines with Secure Boot.
  fix: 'Set cluster.secureBoot: true.'
  key: cluster.secureBoot

policy-external-address:
  sources: [event, status]
  wordings: |
    vmexternalipaccess
  cause: Your organisation forbids machines with a public address.
  fix: 'Set cluster.privateNodes: true.'
  key: cluster.privateNodes

policy-key:
  sources: [event, status]
  wordings: |
    gcp\.restrictnoncmekservices
    gcp\.restrictcmekcryptokeyprojects
  cause: Your organisation requires data to be encrypted with one of its own keys.
  fix: Set cluster.kmsKey to a key in the cluster's region, from a project that the policy allows.
  key: cluster.kmsKey

policy-location:
  sources: [event, status]
  wordings: |
    gcp\.resourcelocations
    location_policy_violated
  cause: Your organisation forbids resources in that location.
  fix: Choose a location that the policy allows. gpuyard check --live -s {stack} reads the policy.
  key: cluster.location

policy-members:
  sources: [pulumi]
  wordings: |
    do not belong to a permitted customer
    iam\.allowedpolicymemberdomains
    is not in permitted organization
  cause: Your organisation forbids roles for accounts from outside it.
  fix: Use accounts of your organisation for nodeAccount and googleAccount, or ask an administrator for an exception.

account-creation:
  sources: [pulumi]
  wordings: |
    service account creation is not allowed
    iam\.(managed\.)?disableserviceaccountcreation
    iam\.serviceaccounts\.create (denied|is required|permission)
  cause: You are not allowed to create service accounts in this project.
  fix: Name existing service accounts in cluster.nodeAccount and in each workload's googleAccount.
  key: cluster.nodeAccount

service-perimeter:
  sources: [event, status, log, sidecar]
  wordings: |
    request is prohibited by organization's policy
    vpcservicecontrolsuniqueidentifier
  cause: A VPC Service Controls perimeter refuses the request.
  fix: Run from inside the perimeter, or give its administrator the identifier in the message.

policy:
  sources: [event, status]
  wordings: |
    (?P<name>(custom)?constraints/[\w.]{1,100}\w) (violated|was violated|is violated)
    violates constraint (?P<name>constraints/[\w.]{1,100}\w)
    denied by (custom )?org polic ... (?P<name>(custom)?constraints/[\w.]{1,100}\w)
    denied by (custom )?org polic
    multiple constraints were violated
  cause: '[[The organisation policy {name}|An organisation policy]] forbids a resource of the stack.'
  fix: >-
    Set the field that the policy requires, using patch on the cluster, the pool or the volume. Or ask an administrator
    for an exception, or for a cluster to use with cluster.existing.
  key: cluster.patch
  vagueness: 1
  hides: [permission]

key-use:
  sources: [event, status]
  wordings: |
    permission denied on cloud kms key
    cloudkms\.cryptokeyversions\.useto(en|de)crypt
    (kms|cmek) ... (is not enabled, current state|has been (disabled|destroyed))
    grant ... cryptokey ?encrypter/?decrypter
  cause: One of Google's services is not allowed to use the encryption key, or the key is disabled.
  fix: >-
    Have the key's owner give roles/cloudkms.cryptoKeyEncrypterDecrypter to the accounts that gpuyard show -s {stack}
    lists. A new grant takes a few minutes.
  key: cluster.kmsKey

key-grant:
  sources: [pulumi]
  wordings: |
    cloudkms\.cryptokeys\.[gs]etiampolicy
  cause: You are not allowed to grant the use of the encryption key.
  fix: 'Set cluster.grantKmsKey: false, and have its owner make the grants that gpuyard show -s {stack} lists.'
  key: cluster.grantKmsKey

account-use:
  sources: [pulumi]
  wordings: |
    does not have access to service account
    iam\.serviceaccounts\.actas
  cause: You are not allowed to start machines as the nodes' service account.
  fix: Ask for roles/iam.serviceAccountUser on that account.
  key: cluster.nodeAccount

shared-vpc:
  sources: [event, status]
  wordings: |
    required compute\.(sub)?networks\.(get|use|useexternalip) permission
    kubernetes engine service agent is missing required permissions
    container\.hostserviceagent
  cause: GKE's service accounts are not allowed to use the network.
  fix: >-
    In a Shared VPC, have the host project's administrator give them roles/compute.networkUser and
    roles/container.hostServiceAgentUser; gpuyard show -s {stack} names the accounts. Otherwise give GKE's service
    agent roles/container.serviceAgent again.
  key: cluster.network

iam-delay:
  sources: [pulumi]
  wordings: |
    identity pool does not exist
    service account \S+ does not exist
    error 40[34] ... (iam\.serviceaccounts\.(get|[gs]etiampolicy)\b|unknown service account)
    there were concurrent policy changes
  cause: A new account, identity pool or grant is not visible everywhere yet.
  fix: Wait a minute, and run pulumi up -s {stack} again. If you named the account yourself, check its spelling.
  state: waiting

kubernetes-permission:
  sources: [pulumi]
  wordings: |
    is forbidden: user (?P<who>\S+) cannot (?P<verb>\w+) (resource )?(?P<what>[\w./]+)
    attempt(ing)? to grant (extra privileges|rbac permissions not currently held)
  cause: The cluster does not let [[{who} {verb} {what}|you make that object]].
  fix: >-
    On GKE, ask for roles/container.admin. Elsewhere, ask for a namespace of your own, name it in cluster.namespace,
    and set install: existing for the operators.
  key: cluster.namespace

permission:
  sources: [event, status, sidecar]
  wordings: |
    required (?P<name>\w+\.[\w.]+) permission
    permission (?P<name>\w+\.[\w.]+) (denied|is required)
    does not have (?P<name>\w+\.[\w.]+) (access|permission)
    caller does not have permission
    googleapi: error 403
    insufficient authentication scopes
  cause: Google refuses the request[[, because the account lacks the permission {name}]].
  fix: >-
    Ask for a role that allows it, and check the project's name. gcloud auth list shows who you are. A workload gets
    roles through its roles key.
  vagueness: 1
