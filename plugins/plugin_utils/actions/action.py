"""What every action plugin does alike: it makes a Host of its task, and a result of what is done with that."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import action_loader

from ...module_utils.common import serialize
from ...module_utils.common.errors import FleetError, explain
from .. import shared
from ..inventory.definitions import Definitions
from ..inventory.extra_vars import require_known
from ..inventory.loader import PLAYBOOKS
from ..workflows import run
from ..workflows.host import STATES, Host
from ..workflows.remote import Unreachable
from . import bundle, sudo_rs

Result = dict[str, Any]


class TaskFailed(FleetError):
    """Ansible's own result, for what a message cannot say, such as a module's output."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.get("msg", "the module failed"))
        self.result = result


def about_sudo(message: str) -> str:
    """Ansible's words for a missing or wrong password name no fix."""
    if any(words in message for words in ("Missing sudo password", "a password is required", sudo_rs.NO_PASSWORD)):
        return "Missing sudo password. Pass -K to be asked for it."
    return "Incorrect sudo password." if "Duplicate become password prompt" in message else message


class Action(ActionBase):
    _supports_check_mode = True
    CHECKS_VARIABLES = True

    def perform(self, host: Host) -> Any:
        """Returns nothing, or a mapping or dataclass to register. With `failed` and `msg` in it, the task fails."""
        raise NotImplementedError

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        sudo_rs.accept(self._connection.become)
        self._variables, self._needs_archive = task_vars or {}, False
        self._facts: Result = {}
        self._name: str = self._variables["inventory_hostname"]
        is_in_step, delegate = "linear" in self._task.get_play().strategy, str(self._task.delegate_to or "")
        states = STATES.get(self._name) or {}
        host = Host(self._name, self._lookup, self, bool(self._task.check_mode), is_in_step, delegate, states)
        try:
            self._require_known_variables(host)
            result: Result = serialize.dump(self.perform(host)) or {}
        except Unreachable as error:
            if not delegate:
                run.drop_out(host, is_unreachable=True)
            if delegate or not ((member := host.find(run.Membership)) and member.is_in_turn):
                raise AnsibleConnectionFailure(str(error)) from None
            # No rescue catches an unreachable host, and a batch of only such hosts ends the playbook.
            result = {"failed": True, "msg": f"{host.name} is unreachable: {error}"}
        except (FleetError, OSError) as error:
            details = error.result if isinstance(error, TaskFailed) else {}
            result = {**details, "failed": True, "msg": f"{host.name}: {about_sudo(explain(error))}"}
        finally:
            STATES.post(host.name, host.states)
            if self._connection._shell.tmpdir:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        diff = [
            {"before_header": item.title, "after_header": item.title, "before": item.before, "after": item.after}
            for item in host.diffs
        ]
        shown = {"diff": diff} if diff and self._task.diff else {}
        return {"changed": host.changed, **shown, **result, **({} if delegate else self._facts)}

    def _require_known_variables(self, host: Host) -> None:
        """Only in our own plays: the tasks of a user's play can read any variable."""
        is_ours = Path(self._variables.get("playbook_dir", "/")).resolve() == PLAYBOOKS.resolve()
        if is_ours and self.CHECKS_VARIABLES:
            shared.once("extra-vars", "", lambda: require_known(self._loader, host.inventory_hosts, self.definitions))

    def _lookup(self, host: str) -> Mapping[str, Any]:
        """This host's own variables include those of the play and its roles, which hostvars lacks."""
        return Templated(self._templar, self._variables) if host == self._name else self._variables["hostvars"][host]

    def definitions(self, host: str) -> Definitions:
        return Definitions(self._variables["hostvars"], host, self._variables if host == self._name else None)

    def send(self, call: serialize.Data, *, is_secret: bool) -> serialize.Data:
        # In base64, since Ansible replaces certain words in the text of the module, which includes its options.
        options = {"version": bundle.VERSION, "call": base64.b64encode(json.dumps(call).encode()).decode()}
        context = self._connection._play_context
        context.no_log, before = context.no_log or is_secret, context.no_log
        try:
            if self._needs_archive or "answer" not in (result := self._run_agent(options)):
                result = self._run_agent({**options, "archive": bundle.archive()})
                self._needs_archive = not result["is_installed"]
        finally:
            context.no_log = before
        return dict(json.loads(result["answer"]))

    def _run_agent(self, options: dict[str, str]) -> Result:
        try:
            result = _checked(self._execute_module("gpufleet.vllm._agent", options, task_vars=self._variables))
        except AnsibleConnectionFailure as error:
            raise Unreachable(error.message) from error
        except AnsibleError as error:  # such as a wrong sudo password
            raise FleetError(error.message) from error
        if facts := result.get("ansible_facts"):  # the interpreter, which need not be looked for again
            self._facts = {"ansible_facts": facts}
        return result

    def builtin(self, action: str, **options: Any) -> Result:
        task = self._task.copy()
        task.args = options
        parts = (task, self._connection, self._play_context, self._loader, self._templar, self._shared_loader_obj)
        try:
            return _checked(action_loader.get(f"ansible.builtin.{action}", *parts).run(task_vars=self._variables))
        except AnsibleConnectionFailure as error:
            raise Unreachable(error.message) from error

    def say(self, text: str) -> None:
        """At once, and not at the end of the task. A callback that writes JSON must have the output to itself."""
        callback: str = constants.DEFAULT_STDOUT_CALLBACK  # type: ignore[attr-defined]
        if not self._task.no_log and "json" not in callback:
            self._display.display(text)

    def warn(self, text: str) -> None:
        """Not Display.warning, which is lost with the task's result where unchanged tasks are hidden."""
        colour: str = constants.COLOR_WARN  # type: ignore[attr-defined]
        self._display.display(f"[WARNING]: {self._name}: {text}", color=colour, stderr=True)


def _checked(result: Result) -> Result:
    result.pop("invocation", None)
    if result.get("unreachable"):
        raise Unreachable(result.get("msg", ""))
    if result.get("failed"):
        raise TaskFailed(result)
    return result


class Templated(Mapping[str, Any]):
    def __init__(self, templar: Any, variables: Mapping[str, Any]) -> None:
        self._templar = templar
        self._vars = variables  # before templating, under the name that Ansible's hostvars has for them

    def __getitem__(self, name: str) -> Any:
        # Templating hostvars would evaluate every variable of every host. It templates each as it is read.
        return self._vars[name] if name == "hostvars" else self._templar.template(self._vars[name])

    def __contains__(self, name: object) -> bool:
        return name in self._vars

    def __iter__(self) -> Iterator[str]:
        return iter(self._vars)

    def __len__(self) -> int:
        return len(self._vars)
