"""Every way to Google signs in as its provider does. A proxy leads Google's names to a server on loopback."""

import base64
import contextlib
import json
import os
import ssl
import subprocess
from urllib.parse import parse_qs

import pytest
import trustme

from gpuyard.access.transfer.archives import Archive, remove
from gpuyard.access.transfer.logins import logged_in
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.rest import GoogleError, GoogleRest
from gpuyard.sandbox.gateway import Gateway, Handler, Server
from gpuyard.stack.model.cluster_facts import gke_kubeconfig
from gpuyard.stack.model.google_sign_in import sign_in_of, signed_in
from gpuyard.stack.spec.config import StackConfig
from tests.support import BASE, edited, gpuyard, make_project

HOSTS = [f"{api}.googleapis.com" for api in ("oauth2", "sts", "iamcredentials", "compute", "orgpolicy", "storage")]
DEPLOYER, DELEGATE = "deployer@p.iam.gserviceaccount.com", "between@p.iam.gserviceaccount.com"
IMPERSONATING = {"impersonateServiceAccount": DEPLOYER, "impersonateServiceAccountDelegates": [DELEGATE]}
IMPERSONATED = f"{DEPLOYER} by ada through projects/-/serviceAccounts/{DELEGATE}"
RELEASED = gke_kubeconfig("c", "cluster.invalid")
POLICY = ("GET", "orgpolicy", "projects/host/policies/x:getEffectivePolicy")


def user(name, **more):
    return json.dumps({"type": "authorized_user", "client_id": "i", "client_secret": "s", "refresh_token": name} | more)


class Google(Handler):
    """Hands out tokens that say whose they are, and records who asks for anything else."""

    def setup(self):
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        api, who = self.headers["Host"].partition(".")[0], self.headers.get("Authorization", "").removeprefix("Bearer ")
        if api in ("oauth2", "sts"):
            (name,) = parse_qs(body)["refresh_token" if api == "oauth2" else "subject_token"]
            if name == "expired":
                return self.answer(400, {"error": "invalid_grant", "error_description": "Token has been revoked."})
            return self.answer(200, {"access_token": name, "expires_in": 3600})
        if api == "iamcredentials":
            account, chain = self.path.rpartition("/")[2].partition(":")[0], json.loads(body)["delegates"] or []
            token = " through ".join([f"{account} by {who}", *chain])
            return self.answer(200, {"accessToken": token, "expireTime": "2999-01-01T00:00:00Z"})
        self.server.askers.append(who)
        project = self.headers["X-Goog-User-Project"]
        if api == "orgpolicy" and project not in ("ours", "billed"):
            reason = "USER_PROJECT_DENIED" if project == "closed" else "SERVICE_DISABLED"
            return self.answer(403, {"error": {"message": self.server.off, "details": [{"reason": reason}]}})
        return self.answer(200 if api == "orgpolicy" else 404, {"countedAgainst": project})

    do_POST = do_DELETE = do_GET


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Google, at which ada has logged in with gcloud."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    (tmp_path / "application_default_credentials.json").write_text(user("ada"))
    (tmp_path / "gcloud").write_text("#!/bin/sh\n")  # google-auth runs it, and a real one looks for a metadata server
    (tmp_path / "gcloud").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with contextlib.closing(Server(Google)) as found, contextlib.closing(Gateway()) as proxy:
        found.tls, found.askers, found.off = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), [], "It is off."
        authority.issue_cert(*HOSTS).configure_cert(found.tls)
        proxy.routes |= dict.fromkeys(HOSTS, found.port)
        for name in [
            each for each in os.environ if each.startswith(("GOOGLE_", "CLOUDSDK_", "GCLOUD_", "REQUESTS_", "CURL_"))
        ]:
            monkeypatch.delenv(name)
        own = {"SSL_CERT_FILE": tmp_path / "authority.pem", "CLOUDSDK_CONFIG": tmp_path, "XDG_CONFIG_HOME": tmp_path}
        for name, value in (proxy.env | own | {"GOOGLE_CLOUD_PROJECT": "p", "NO_GCE_CHECK": "true"}).items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(tmp_path)
        yield found


def project_with(folder, keys):
    project = make_project(folder / "project", dev=edited(BASE, {"volumes.data.name": "my-data"}))
    file = project.stack_file("dev")
    file.write_text(file.read_text() + "".join(f"  gcp:{key}: {json.dumps(value)}\n" for key, value in keys.items()))
    return project


def cluster_token(kubeconfig):
    return Kube(json.loads(kubeconfig)).configuration.api_key["BearerToken"].removeprefix("Bearer ")


@pytest.mark.parametrize(
    ("keys", "variables", "who"),
    [
        ({}, {}, "ada"),
        ({}, {"GOOGLE_APPLICATION_CREDENTIALS": "ed.json"}, "ed"),
        ({}, {"GOOGLE_APPLICATION_CREDENTIALS": "bob.json", "GCLOUD_KEYFILE_JSON": user("cy")}, "cy"),
        ({}, {"GOOGLE_CLOUD_KEYFILE_JSON": user("cy"), "GOOGLE_CREDENTIALS": "~/bob.json"}, "bob"),
        ({}, {"GOOGLE_CREDENTIALS": "bob.json", "GOOGLE_OAUTH_ACCESS_TOKEN": "di"}, "di"),
        ({"credentials": "bob.json"}, {"GOOGLE_OAUTH_ACCESS_TOKEN": "di"}, "bob"),
        ({}, {"GOOGLE_OAUTH_ACCESS_TOKEN": "di", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT": "sa"}, "sa by di"),
        (IMPERSONATING, {"GOOGLE_IMPERSONATE_SERVICE_ACCOUNT": "sa"}, IMPERSONATED),
        (IMPERSONATING | {"impersonateServiceAccountDelegates": json.dumps([DELEGATE])}, {}, IMPERSONATED),
        ({"externalCredentials": {"audience": "a", "serviceAccountEmail": "sa", "identityToken": "j"}}, {}, "sa by j"),
    ],
)
def test_the_provider_s_order(keys, variables, who, tmp_path, monkeypatch):
    (tmp_path / "ed.json").write_text(user("ed"))
    (tmp_path / "bob.json").write_text(f"\ufeff{user('bob')}\r\n")
    for name, value in (variables | {"HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    assert GoogleLogin(keys).token() == who


@pytest.mark.parametrize("command", ["check --live", "catalog refresh", "cp data:a out", "cp gs://other/a out"])
def test_a_command_is_the_stack_s_account(command, server, tmp_path):
    done = gpuyard(*command.split(), cwd=project_with(tmp_path, IMPERSONATING).root)
    assert set(server.askers) == {IMPERSONATED}, done.stderr


def test_so_are_the_cluster_a_registry_and_an_archive_in_the_state(server, tmp_path):
    sign_in = sign_in_of(StackConfig.load(project_with(tmp_path, IMPERSONATING).stack_file("dev")))
    stored = signed_in(RELEASED, sign_in, ".venv/bin")
    assert cluster_token(signed_in(stored)) == IMPERSONATED
    assert json.loads(stored)["clusters"] == json.loads(RELEASED)["clusters"]
    with logged_in({"r.pkg.dev": sign_in}) as env, open(env["REGISTRY_AUTH_FILE"]) as file:
        assert base64.b64decode(json.load(file)["auths"]["r.pkg.dev"]["auth"]).decode().endswith(f":{IMPERSONATED}")
    remove(Archive(**json.loads(Archive("gs://code/a.tar.gz", sign_in=sign_in).to_json())))
    assert server.askers == [IMPERSONATED]
    assert "sign_in" not in Archive("gs://code/a.tar.gz").to_json()


def test_a_kubeconfig_changes_only_where_gcloud_would_be_another_account(monkeypatch):
    assert signed_in(RELEASED) == signed_in(RELEASED, {"billingProject": "billed"}) == RELEASED
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "secret-token")
    assert "secret-token" not in signed_in(RELEASED)
    assert cluster_token(signed_in(RELEASED)) == "secret-token"
    monkeypatch.setenv("CLOUDSDK_AUTH_ACCESS_TOKEN", "secret-token")
    assert signed_in(RELEASED) == RELEASED


@pytest.mark.long
def test_a_secret_key_is_read_from_pulumi_and_never_stored(tmp_path, monkeypatch):
    from gpuyard.sandbox.tools import control_plane_tools

    project = project_with(tmp_path, {})
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PATH", f"{control_plane_tools()}:{os.environ['PATH']}")
    own = {"BACKEND_URL": f"file://{tmp_path}", "HOME": tmp_path, "CONFIG_PASSPHRASE": "p", "SKIP_UPDATE_CHECK": "1"}
    for name, value in own.items():
        monkeypatch.setenv(f"PULUMI_{name}", str(value))
    subprocess.run(["pulumi", "stack", "init", "dev"], check=True)
    subprocess.run(["pulumi", "config", "set", "--secret", "gcp:credentials", user("hidden")], check=True)
    kubeconfig = signed_in(RELEASED, sign_in_of(StackConfig.load(project.stack_file("dev"))))
    assert ("hidden" in kubeconfig, cluster_token(kubeconfig)) == (False, "hidden")


def test_a_login_that_cannot_be_used_says_how_to_mend_it(tmp_path, monkeypatch):
    (tmp_path / "application_default_credentials.json").write_text(user("expired"))
    with pytest.raises(GpuyardError, match=r"revoked.*\nSign in: gcloud auth login --update-adc"):
        GoogleLogin().token()
    for value in ("missing.json", "{", '{"type": "other"}'):
        monkeypatch.setenv("GOOGLE_CREDENTIALS", value)
        with pytest.raises(GpuyardError, match="Renew what GOOGLE_CREDENTIALS holds"):
            GoogleLogin()


@pytest.mark.parametrize(
    ("keys", "own", "counted"),
    [
        ({}, None, "ours"),
        ({}, "billed", "billed"),
        ({}, "has-it-off", "ours"),
        ({"billingProject": "billed"}, None, "ours"),
        ({"billingProject": "billed", "userProjectOverride": True}, "ours", "billed"),
    ],
)
def test_the_quota_project(keys, own, counted, tmp_path):
    (tmp_path / "application_default_credentials.json").write_text(user("ada", quota_project_id=own))
    assert GoogleRest(GoogleLogin(keys), "ours").call(*POLICY) == {"countedAgainst": counted}


def test_a_user_who_may_not_use_the_project_s_quota_hears_the_right_cause(server):
    assert GoogleRest(GoogleLogin(), "closed").find(*POLICY[1:]) is None
    server.off = "The orgpolicy.googleapis.com API requires a quota project, which is not set by default."
    with pytest.raises(GoogleError, match="serviceUsageConsumer on closed"):
        GoogleRest(GoogleLogin(), "closed").find(*POLICY[1:])
