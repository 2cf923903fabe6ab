"""Listing or deleting what a node no longer needs, sparing all that its lock and its inventory name."""

from __future__ import annotations

from ....module_utils.common import humanize
from ....module_utils.common.errors import FleetError
from ....module_utils.common.serialize import Diff
from ....module_utils.operations.prune.prune import tidy
from ....module_utils.operations.prune.usage import LISTED, PENDING, STARTED, STOPPED, Holder, Named
from ....module_utils.schema.validator import errors_in
from ...config.host import read_models
from ...inventory.hosts import plain_variables, written
from ...summary import run_summary
from .. import run
from ..host import Host
from ..stage import standalone


def prune(host: Host, delete: bool, sums_up: bool = False) -> None:
    if not run.enter(host, sums_up):
        return
    is_deleting = delete and not host.check_mode
    if is_deleting and (errors := errors_in(written(host.name, host.lookup)[1])):
        raise FleetError(
            f"{errors[0].text} Nothing was deleted, because the models that the inventory needs are not known. "
            "Fix that first."
        )
    found = host.node.call(tidy, named(host), is_deleting)
    unused = [item for item in found if not item.kept]
    host.report(Diff("unused", "".join(f"{item.name}\n" for item in unused if delete)))
    rows = [
        {"host": host.name, "kind": item.kind, "size": humanize.size(item.size), "name": item.name} for item in unused
    ]
    notes = [f"kept {item.name} ({humanize.size(item.size)}): {item.kept}" for item in found if item.kept]
    if unused:
        total = humanize.size(sum(item.size for item in unused))
        notes.append(f"deleted {total}." if is_deleting else f"-e vllm_allow_delete=true deletes these {total}.")
    host.summarise(rows or [{"host": host.name, "kind": "(nothing to delete)" if notes else "(nothing unused)"}], notes)
    if not sums_up:  # the role is in someone else's playbook
        host.say(run_summary.text([host.name]))


def named(host: Host) -> list[Named]:
    """What the lock and the inventory hold on the node. The services' description may have mistakes."""
    pins = locked.pins if (locked := host.lock()) else {}
    found = [
        Named(Holder(name, STARTED if record.desired.is_deployed else STOPPED), list(record.pins.values()))
        for name, record in pins.items()
    ]
    for name, models in _described_models(host).items():
        pinned = {pin["wanted"]["name"] for pin in pins[name].models.values()} if name in pins else set()
        found.append(Named(Holder(name, PENDING), models=sorted(models - pinned)))
    listed = [model.name for model in host.read(["vllm_models"], read_models)]
    return [
        *found,
        Named(Holder("vllm_models", LISTED), models=listed),
        Named(Holder("vllm_images or vllm_source_builds", LISTED), standalone.kept_runtimes(host)),
    ]


def _described_models(host: Host) -> dict[str, set[str]]:
    """By service or profile. An unused profile holds only a folder."""
    services = host.described[0].services
    found = {name: {model.name for model in item.models.values() if model.name} for name, item in services.items()}
    for variable, pieces in plain_variables(host.variables, ["vllm_services", "vllm_profiles"], host.name)[0].items():
        for name, piece in pieces.items() if isinstance(pieces, dict) else ():
            model = piece.get("model") if isinstance(piece, dict) else None
            is_unread = variable == "vllm_services" and name not in services
            if isinstance(model, str) and model and (is_unread or model.startswith(("/", "~/"))):
                found.setdefault(str(name), set()).add(model)
    return found
