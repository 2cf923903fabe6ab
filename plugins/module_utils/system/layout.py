"""A node's settings with the open choices made, and where things are on it."""

from __future__ import annotations

import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import URL_CREDENTIALS, FleetError
from ..schema.credentials import is_secret
from ..schema.spec import Settings, UploadedFile
from .home import expand_home, fleet_home, login_home

KEY_MIDDLEWARE = "vllm_fleet_key.py"
SYSTEM_USER = "vllm-fleet"
# Debian's and Arch's, Red Hat's, and SUSE's.
SYSTEM_CERTIFICATES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)


@dataclass(frozen=True)
class Layout:
    """Only paths, so the controller can work them out too."""

    home: Path

    @property
    def agent(self) -> Path:
        """A link to the node's copy of this package, for work that outlives a module."""
        return self.home / "agent" / "current"

    @property
    def python(self) -> Path:
        return self.home / "agent" / "python"

    @property
    def guard(self) -> Path:
        """Holds only the key middleware, because it goes on a server's PYTHONPATH."""
        return self.home / "guard"

    @property
    def switch_lock(self) -> Path:
        """Held by whatever stops or starts servers."""
        return self.home / "switch.lock"

    @property
    def start_lock(self) -> Path:
        """Held by a server from its launch until it is ready."""
        return self.home / "start.lock"

    @property
    def tools(self) -> Path:
        """A link to the environment with uv, huggingface_hub, supervisord and aiohttp."""
        return self.home / "tools" / "current"

    def agent_command(self, *words: str) -> list[str]:
        return [str(self.python), "-I", str(self.agent), *words]

    def script(self, name: str) -> Path:
        return self.agent / "vllm_fleet" / "scripts" / name

    def tool(self, name: str) -> Path:
        return self.tools / "bin" / name

    def uploaded_file(self, file: UploadedFile) -> Path:
        return self.home / "files" / file.sha256 / file.name

    def revision(self, service: str, revision: str) -> Path:
        return self.home / "services" / service / revision

    def cache(self, service: str, runtime: str) -> Path:
        return self.home / "caches" / service / runtime / "home"


@dataclass(frozen=True)
class Node(Layout):
    settings: Settings
    login_home: Path
    check_mode: bool = False
    code: Path | None = None  # in a call from the controller, the agent's folder or zip file, named by its version

    @classmethod
    def here(cls, settings: Settings) -> Node:
        return cls(fleet_home(settings.home), settings, login_home())

    def require_own_home(self) -> None:
        """Switches and prunes delete below it by pattern."""
        others = {entry.name for entry in self.home.glob("*")} - {"lost+found"}
        if others and not (self.home / "agent" / "lock").exists():
            raise FleetError(
                f"vllm_home {self.home} holds other files. Name a new folder, such as {self.home}/vllm-fleet."
            )

    def path(self, text: str) -> Path:
        return Path(expand_home(text, str(self.login_home)))

    @property
    def model_dir(self) -> Path:
        return self.path(self.settings.model_dir) if self.settings.model_dir else self.default_model_dir

    @property
    def default_model_dir(self) -> Path:
        return self.home / "models"

    @property
    def user(self) -> str:
        """Whom servers run as, unless a service names someone else."""
        if os.geteuid() != 0:
            return pwd.getpwuid(os.geteuid()).pw_name
        return self.settings.user or SYSTEM_USER

    @property
    def supervisor(self) -> str:
        if self.settings.supervisor != "auto":
            return self.settings.supervisor
        return "systemd" if can_use_systemd() else "supervisord"

    @property
    def environment(self) -> dict[str, str]:
        """For downloads and builds. Python clients ignore the system's certificate authorities unless told."""
        variables = {**os.environ, **self.settings.environment}
        if bundle := next(filter(os.path.exists, SYSTEM_CERTIFICATES), None):
            variables.setdefault("SSL_CERT_FILE", bundle)
            variables.setdefault("REQUESTS_CA_BUNDLE", variables["SSL_CERT_FILE"])
        return variables

    @property
    def secrets(self) -> list[str]:
        # A URL's login is masked in any case, and an error should still name its host.
        given = self.settings.environment
        tokens = [value for name, value in given.items() if is_secret(name, URL_CREDENTIALS.sub("", value))]
        return [self.settings.hf_token, *tokens, *(login.password for login in self.settings.registries.values())]


def can_use_systemd() -> bool:
    return os.geteuid() == 0 and Path("/run/systemd/system").is_dir()


def own_scope(memory_cap: int = 0) -> list[str]:
    """A command's prefix that takes it out of the SSH session, all of whose processes logind may kill."""
    cap = [f"--property=MemoryMax={memory_cap}"] if memory_cap else []
    return ["systemd-run", "--scope", "--quiet", "--collect", *cap] if can_use_systemd() else []
