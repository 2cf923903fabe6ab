"""A user who types commands: on real inventory files, and with fake nodes."""

import pickle
import shlex
from types import SimpleNamespace

import pytest
import yaml
from ansible import constants
from ansible.utils.vars import transform_to_native_types
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import sharing
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.actions.direct import Failure
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli import main, nodes, playbook
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory.loader import Inventory
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.host import Host
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.remote import Unreachable

COMMON = """\
vllm_runtimes:
  old: {wheel: vllm==0.13.0}
  new: {wheel: vllm==0.14.0, env: {NEW: "1"}}
vllm_profiles:
  eager: {args: {enforce-eager: true, seed: 5}}
length: 4096
"""


class User:
    def __init__(self, fleet, capsys):
        self.fleet, self.capsys, self.folder = fleet, capsys, fleet.inventory_dir
        self.hosts = {}

    def add(self, *names):
        self.hosts |= {name: self.fleet.add(name) for name in names}
        self.write("hosts.yml", yaml.safe_dump({"all": {"hosts": self.hosts}}))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def read(self, name="host_vars/a.yml"):
        return (self.folder / name).read_text()

    def play(self, name, limit=(), **extra):
        inventory = Inventory([str(self.folder / "hosts.yml")])
        for host in inventory.hosts:
            own = inventory.variables(host)
            names = [key for key in own if key.startswith(("vllm_", "inventory_", "ansible_inventory"))]
            self.fleet.inventory[host] = {key: transform_to_native_types(own[key]) for key in names}
        run = self.fleet.run(name, limit, **extra)
        for node in self.fleet.nodes.values():  # as a real download leaves them
            for weights in node.home.glob("models/*/*/*/model.safetensors"):
                (weights.parents[1] / ".lock").touch()
                weights.write_text("9 bytes..")
        return run

    def apply(self, *texts, file="host_vars/a.yml", **extra):
        for text in texts:
            self.write(file, text)
            run = self.play("site", **extra)
            assert not run.failed, run.output

    def type(self, line):
        self.capsys.readouterr()
        self.fleet.forget()
        words = shlex.split(line.removeprefix("vllm-fleet "))
        status = main.main([words[0], *([] if "-i" in words else ["-i", str(self.folder / "hosts.yml")]), *words[1:]])
        return status, "".join(self.capsys.readouterr())

    def succeed(self, line):
        status, output = self.type(line)
        assert status == 0, output
        return output

    def is_settled(self):
        run = self.play("site")
        assert not run.failed, run.output
        return not run.changed

    def weights(self):
        return sorted(path.parent.parent.name for path in self.fleet.nodes["a"].home.glob("models/*/*/*/model.*"))


@pytest.fixture
def user(fleet, capsys, monkeypatch):
    made = User(fleet, capsys)

    def run_playbook(name, arguments, limit="", variables=None, output=None, flags=()):
        run = made.play(name, list(filter(None, (limit or arguments.limit).split(","))), **(variables or {}))
        print(run.output)
        (output if output is not None else []).append(run.output)
        return 2 if run.failed or run.unreachable else 0

    def run_step(inventory, name, step):
        task = SimpleNamespace(definitions=inventory.definitions, say=print, warn=print)
        task.send = lambda call, is_secret: fleet.send(name, call, False)
        try:
            return step(Host(name, inventory.variables, task))
        except (FleetError, Unreachable) as error:
            return Failure(str(error))

    def each(self, hosts, step, has_jobs=False):
        fleet.runs += 1
        monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(fleet.runs_dir / str(fleet.runs)))
        # A real step has a process of its own.
        return {name: pickle.loads(pickle.dumps(run_step(self.inventory, name, step))) for name in hosts}

    monkeypatch.setattr(playbook, "run", run_playbook)
    monkeypatch.setattr(nodes.Nodes, "each", each)
    monkeypatch.setattr(sharing, "is_as_fetched", lambda node, folder: True)
    monkeypatch.setattr(sharing, "stranger", lambda node, served: "")
    monkeypatch.setattr(sharing, "reason", lambda node: "")
    made.add("a")
    made.write("group_vars/all.yml", COMMON)
    return made
