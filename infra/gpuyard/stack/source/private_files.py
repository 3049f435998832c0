"""Recognises the files that hold a credential, by name or by content."""

import re
from collections.abc import Collection

WITH_A_TOKEN = "a token in its text"
"""The kind of a file that is more than a credential, such as a script. The job would miss it."""

_BY_NAME = {
    r"\.env(rc|[._-].*)?|.*\.env|\.flaskenv": "an environment file",
    r"[._]netrc|\.(git-credentials|pypirc|pgpass|my\.cnf|htpasswd|s3cfg|boto|passwd-s3fs|dockercfg|databrickscfg)"
    r"|rclone\.conf": "a file of passwords",
    r".*\.(p12|pfx|ppk|jks|keytab|kdbx)|id_(rsa|dsa|ecdsa|ed25519)(_sk)?": "a private key",
    r"kaggle( ?\(\d+\))?\.json|\.?token|\.(vault-token|modal\.toml|comet\.config|terraformrc)|credentials\.tfrc\.json"
    r"|client_secret.*\.json|.*_accessKeys\.csv": "a login",
    r".*\.tfstate(\.backup)?": "Terraform's state",
    r"\.(bash|zsh|python|psql|mysql)_history": "a history of commands",
}
_ANY_NAME = re.compile("|".join(_BY_NAME), re.DOTALL)
_SAMPLE = re.compile(r"example|sample|template|\.dist$", re.IGNORECASE)
_BY_PLACE = re.compile(
    r"/(\.aws/(credentials|(sso|cli)/cache/[^/]+)|\.kube/config|\.docker/config\.json|containers/auth\.json"
    r"|\.?huggingface/stored_tokens|\.kaggle/access_token|\.config/gh/hosts\.yml|\.ngc/config|\.cargo/credentials(\.toml)?"
    r"|gcloud/((credentials|access_tokens)\.db|legacy_credentials/.+)|\.azure/(accessTokens|msal_token_cache)\.\w+"
    r"|\.gnupg/(private-keys-v1\.d/[^/]+|secring\.gpg)|\.streamlit/secrets\.toml|\.dvc/config\.local)$"
)
# These files are harmless, and often needed, until they hold a password.
_SETTINGS = re.compile(r"/(\.npmrc|\.yarnrc(\.yml)?|pip\.(conf|ini)|\.condarc|\.git/(modules/.+/)?config)$")
_PASSWORD = re.compile(
    rb"(?i)(_auth|token|password|authident)\"?[ \t]*[=:][ \t]*+[\"']?+[^$\s]|authorization:|://[^/\s:@$]+:[^/\s@$]+@"
)
_SECRET_NAME = re.compile(r"(?i)(.*[-._])?(token|api[-_]?key|secret|password)(\.txt)?|.*\.key")
_ONE_WORD = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[-\w.+/=:]{8,4000}\s*")
# A key's first line alone is in many a parser's source. A key starts its file, or has a body after any headers.
_KEY = re.compile(
    rb"\A\W*BEGIN [A-Z ]*PRIVATE KEY"
    rb"|PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[-A-Za-z]+: [^\\\r\n]+)++[A-Za-z0-9+/]{40}"
)
_GOOGLE = re.compile(rb'"type"\s*:\s*"(?:(service_account)|authorized_user)"')
# What marks a kubeconfig, Docker's config and AWS's, under any name, and the secret that each may hold.
_LOGINS = [
    (sign, re.compile(secret))
    for sign, secret in (
        (
            b"current-context:",
            rb"(?ms)\A(?=.*^current-context:).*^[ \t]++(client-key-data|token|password): *\"?[-\w.+/]{8}",
        ),
        (b'"current-context"', rb'(?s)\A\s*+\{.*"(client-key-data|token|password)":\s*"[-\w.+/]{8}'),
        (b'"auths"', rb'(?s)\A\s*+\{.*"(auth|password|identitytoken)"\s*:\s*"[^"]'),
        (b"\naws_secret_access_key", rb"(?sm)\A(?:[#;][^\n]*+|\s)*+\[.*^aws_secret_access_key *= *[\w+/]{20}"),
    )
]
# Each has the exact form that its issuer gives it, since source code is full of near misses.
_TOKENS = [
    re.compile(rb"%b(?<![A-Za-z0-9+/_]%b)%b(?![A-Za-z0-9+/])" % (start, start, rest))
    for start, rest in (
        (rb"hf_", rb"[A-Za-z]{34}"),
        (rb"gh", rb"[pousr]_[A-Za-z0-9]{36}"),
        (rb"github_pat_", rb"\w{82}"),
        (rb"glpat-", rb"[-\w]{20,}"),
        (rb"AKIA", rb"[A-Z2-7]{16}"),
        (rb"sk-", rb"(?:(?:ant|proj|svcacct)-[-\w]{80,}|[A-Za-z0-9]{20}T3BlbkFJ[A-Za-z0-9]{20})"),
        (rb"xox", rb"[bp]-\d{10,13}-\d{10,13}-[-A-Za-z0-9]{24,}"),
    )
]
_SHAPE = bytes(ord("a" if bytes([byte]).isalnum() else " ") for byte in range(256))
_PLACEHOLDER = re.compile(rb"(?i)example|x{8}|0{8}")


def credential(paths: Collection[str], start: bytes) -> str | None:
    """Returns what kind of credential a file holds.

    `paths` are its absolute paths, which are two if a link leads to it. `start` is its first megabyte.
    """
    if b"{" in start[:8] and (google := _GOOGLE.search(start)):
        if google[1] and b'"private_key"' in start:
            return "a service-account key"
        if b'"refresh_token"' in start:
            return "a Google login"
    if b"PRIVATE KEY" in start and _KEY.search(start):
        return "a private key"
    for path in sorted(paths):
        if what := _by_path(path, start):
            return what
    if b"\0" in start[:1000]:
        return None
    if any(sign in start and secret.search(start) for sign, secret in _LOGINS):
        return "a login"
    # Most source has no 20 letters and digits in a row, and that is far quicker to see than each kind of token.
    if b"a" * 20 not in start.translate(_SHAPE) and b"glpat-" not in start:
        return None
    tokens = (found[0] for pattern in _TOKENS for found in pattern.finditer(start))
    if any(not _PLACEHOLDER.search(token) for token in tokens):
        return "a login" if _ONE_WORD.fullmatch(start) else WITH_A_TOKEN
    return None


def _by_path(path: str, start: bytes) -> str | None:
    name = path.rpartition("/")[2]
    if _BY_PLACE.search(path) or (_SETTINGS.search(path) and _PASSWORD.search(start)):
        return "a login"
    if _SAMPLE.search(name):
        return None
    if _ANY_NAME.fullmatch(name):
        return next(what for pattern, what in _BY_NAME.items() if re.fullmatch(pattern, name, re.DOTALL))
    return "a login" if _ONE_WORD.fullmatch(start) and _SECRET_NAME.fullmatch(name) else None
