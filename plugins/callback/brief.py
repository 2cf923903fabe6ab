# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
name: brief
type: stdout
short_description: A line for each change, and each failure once
description:
  - Ansible's default output without its banners, and without the source of a task whose message says it all.
  - After Ctrl-C, it says that the nodes go on with their work.
  - With C(-v) or O(display_ok_hosts), it is the default output.
author: The vllm-fleet maintainers (!UNKNOWN)
extends_documentation_fragment:
  - ansible.builtin.default_callback
  - ansible.builtin.result_format_callback
"""

import atexit
import os
from typing import Any

from ansible import constants
from ansible.plugins.callback import default

DETAILS = {"module_stderr", "stdout", "results"}  # a result with these says more than its message
# The steps and modules that follow a job on the node.
WAITING = {"start_switch", "await_switch", "await_tools", "wait", "settle", "compare", "soak"}
WAITING |= {"_provision", "serve_unit", "model", "image", "source_build"}
INTERRUPTED = (
    "What was under way goes on by itself on the nodes: a switch ends with the new servers or restores the old ones. "
    "`vllm-fleet status` shows it, and the same command attaches to it again."
)


class CallbackModule(default.CallbackModule):
    CALLBACK_NAME = "gpufleet.vllm.brief"

    def __init__(self) -> None:
        super().__init__()
        self._is_waiting = False
        atexit.register(self._say_goodbye, os.getpid())  # Ansible tells a callback nothing of Ctrl-C

    def _say_goodbye(self, controller: int) -> None:
        if self._is_waiting and os.getpid() == controller:
            self._display.display(INTERRUPTED, _colour("WARN"), stderr=True)

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        names = (task.action.removeprefix("gpufleet.vllm."), str(task.args.get("step")))
        self._is_waiting = not WAITING.isdisjoint(names)
        super().v2_runner_on_start(host, task)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._is_waiting = False
        super().v2_playbook_on_stats(stats)

    @property
    def _is_full(self) -> bool:
        return bool(self._display.verbosity or self.get_option("display_ok_hosts"))

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._play = play
        if self._is_full:
            super().v2_playbook_on_play_start(play)

    def v2_playbook_on_no_hosts_matched(self) -> None:
        if self._is_full:
            super().v2_playbook_on_no_hosts_matched()

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if self._is_full:
            super().v2_playbook_on_include(included_file)

    def v2_runner_on_ok(self, result: Any) -> None:
        if self._is_full:
            super().v2_runner_on_ok(result)
        elif result.is_changed():
            self._handle_warnings_and_exception(result)
            word = "would change" if result.task.check_mode else "changed"
            self._display.display(f"{word}: [{self.host_label(result)}] {result.task.name}", _colour("CHANGED"))

    def v2_runner_item_on_ok(self, result: Any) -> None:
        if self._is_full:
            super().v2_runner_item_on_ok(result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        if self._is_full or ignore_errors or "msg" not in result.result or DETAILS & result.result.keys():
            super().v2_runner_on_failed(result, ignore_errors)
        else:
            self._fail(result, result.task.name, _colour("ERROR"))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if self._is_full or result.task.ignore_unreachable:
            super().v2_runner_on_unreachable(result)
        else:
            self._fail(result, "UNREACHABLE!", _colour("UNREACHABLE"))

    def _fail(self, result: Any, title: str, colour: str) -> None:
        self._handle_warnings(result.result)
        text = f"\nfatal: [{self.host_label(result)}] {title}\n{result.result.get('msg', '')}\n"
        self._display.display(text, colour, stderr=self.get_option("display_failed_stderr"))


def _colour(name: str) -> str:
    return str(getattr(constants, f"COLOR_{name}"))
