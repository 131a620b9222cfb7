"""The environment of agents' commands, checks and `ctx.sh`: only what is listed gets through."""

from collections.abc import Iterable, Mapping

_ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("JAVA_HOME", "GOPATH", "GOROOT", "CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "SDKROOT"),
)
_FIXED = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    # Python trusts bytecode by size and whole seconds, so a check could otherwise test the code before a quick edit.
    "PYTHONDONTWRITEBYTECODE": "1",
}


def allowed_environment(environ: Mapping[str, str], extra: Iterable[str], keys: Iterable[str]) -> dict[str, str]:
    names = {*_ALLOWED, *(name for name in environ if name.startswith("LC_")), *extra} - set(keys)
    return _FIXED | {name: environ[name] for name in names if name in environ}
