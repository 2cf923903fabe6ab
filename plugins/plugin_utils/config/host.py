"""A host's variables as a whole: plain data in, a HostConfig and every mistake out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...module_utils.schema.spec import HostConfig, ModelSpec, Runtime, Secrets, Service
from ...module_utils.schema.validator import LINE, Finding, KeyPath, choices_hint, nearest, shown
from .models import model_spec, read_name
from .nodes import check_ports
from .runtime import LAYER_KEYS, read_runtime
from .service import NAME, build_service, merged_layers
from .service_keys import PROFILE_KEYS, SERVICE_KEYS, DeferredValue
from .service_layer import ServiceLayer, read_layer
from .settings import ORDERS, SETTINGS, Variables, read_run_options, read_settings
from .uploads import Uploads

DEFINITIONS = ("vllm_runtimes", "vllm_profiles", "vllm_services")
PLAYBOOK_VARIABLES = (
    *("vllm_allow_delete", "vllm_logs_service", "vllm_logs_lines", "vllm_peers", "vllm_peer_ports", "vllm_offline"),
    *("vllm_soak_service", "vllm_soak_seconds", "vllm_soak_concurrency", "vllm_soak_stop", "vllm_compare_stop"),
    *("vllm_try_service", "vllm_try_name", "vllm_try_seconds", "vllm_try_stop"),
    *("vllm_tune_service", "vllm_tune_for", "vllm_tune_budget", "vllm_tune_prompts"),
    "vllm_new_key",
    *("vllm_rollback_service", "vllm_rollback_to"),
)
KNOWN_VARIABLES = (
    *DEFINITIONS,
    *SETTINGS,
    *ORDERS,
    "vllm_like",
    "vllm_gateway",
    "vllm_address",
    *("vllm_models", "vllm_images", "vllm_source_builds"),
    "vllm_hardware",
    "vllm_comparisons",
    *PLAYBOOK_VARIABLES,
)
MAX_SERVICES = 64


def describe(
    host: str, variables: Mapping[str, Any], inventory_dir: str, overlays: Sequence[Any] = ()
) -> tuple[HostConfig, list[Finding]]:
    """`overlays` are further values of vllm_services, to merge on top. After an error, use only the findings."""
    given = Variables(host, variables)
    catalogue = _Catalogue(given, inventory_dir)
    value, at = given["vllm_services"]
    services, secrets, elsewhere = {}, {}, {}
    for name, layers in _own_layers([value, *map(at.screened, overlays)], at).items():
        services[name], secrets[name] = catalogue.service(name, layers, at / name)
        if services[name].nodes and host not in services[name].nodes:  # from a group that has further hosts
            elsewhere[name] = services.pop(name).nodes
            del secrets[name]
    check_ports(services, at)

    settings, settings_findings = read_settings(host, variables)
    run_options, orders_findings = read_run_options(host, variables)
    # Servers start offline, so a token that was given to one is meant for the download.
    tokens = [settings.hf_token, *(entry.env.get("HF_TOKEN", "").strip() for entry in secrets.values())]
    settings = replace(settings, hf_token=next(filter(None, tokens), ""))
    findings = [*at.findings, *settings_findings, *orders_findings, *misspelt_variables(host, variables)]
    host_config = HostConfig(services, secrets, settings, run_options, catalogue.files.paths, elsewhere=elsewhere)
    return host_config, list(dict.fromkeys(findings))


def read_models(host: str, variables: Mapping[str, Any]) -> tuple[list[ModelSpec], list[Finding]]:
    value, at = Variables(host, variables)["vllm_models"]
    return [read_model(item, here) for here, item in at.each(value)], at.findings


def read_model(value: Any, at: KeyPath) -> ModelSpec:
    entry = at.fields(value, ("name", "revision", "include")) if isinstance(value, dict) else {"name": value}
    if entry.get("name") is None:
        at.error("needs a name: a hub repository, or a folder on the node.")
    model = model_spec(
        read_name(entry.get("name"), at if at.key else at / "name"), entry.get("revision"), at / "revision"
    )
    return replace(model, include=(at / "include").texts(entry.get("include"), LINE))


def misspelt_variables(host: str, names: Iterable[str]) -> list[Finding]:
    """Other vllm_ names are the user's own business."""
    root = KeyPath(host)
    stems = [name.removeprefix("vllm_") for name in KNOWN_VARIABLES]
    for name in names:
        if isinstance(name, str) and name.lower().startswith("vllm_") and name not in KNOWN_VARIABLES:  # noqa: SIM102
            if stem := nearest(name.lower().removeprefix("vllm_"), stems, cutoff=0.82):
                (root / name).warn(f"is not a variable of this collection. Did you mean vllm_{stem}?")
    return root.findings


class _Catalogue:
    """The runtimes and profiles that services draw on. All are checked, used or not."""

    def __init__(self, given: Variables, inventory_dir: str) -> None:
        self.files = Uploads(inventory_dir)
        value, at = given["vllm_runtimes"]
        self._runtimes = {name: DeferredValue(item, at / name) for name, item in at.mapping(value).items()}
        for entry in self._runtimes.values():
            _read_runtime(entry, Uploads(inventory_dir, hashing=False))
        value, at = given["vllm_profiles"]
        self._profiles = {name: read_layer(item, at / name, PROFILE_KEYS) for name, item in at.mapping(value).items()}

    def service(self, name: str, own: list[ServiceLayer], at: KeyPath) -> tuple[Service, Secrets]:
        merged = merged_layers(own)
        wanted = [] if merged.get("state") == "absent" else merged.get("profiles", [])
        layers = [*(_look_up(entry, self._profiles, "vllm_profiles") or {} for entry in wanted), *own]
        merged = merged_layers(layers)
        if merged.get("state") == "absent":
            return Service(name, "absent", nodes=merged.get("nodes", [])), Secrets()
        runtime, lowest = self._runtime(merged.get("runtime"), at / "runtime")
        return build_service(name, runtime, [lowest, *layers], self.files, at)

    def _runtime(self, entry: DeferredValue | None, at: KeyPath) -> tuple[Runtime, ServiceLayer]:
        if entry is None:
            at.error("is missing. Give a name from vllm_runtimes, or a mapping such as {image: NAME}.")
        elif isinstance(entry.value, str):
            entry = _look_up(entry, self._runtimes, "vllm_runtimes")
        return _read_runtime(entry, self.files) if entry else (Runtime(), {})


def _read_runtime(entry: DeferredValue, files: Uploads) -> tuple[Runtime, ServiceLayer]:
    given = entry.value if isinstance(entry.value, dict) else {}
    layer = read_layer({key: given[key] for key in LAYER_KEYS if key in given}, entry.at, LAYER_KEYS)
    return read_runtime(entry.value, entry.at, files), layer


def _look_up(entry: DeferredValue, known: dict[str, Any], variable: str) -> Any:
    if entry.value not in known:
        advice = choices_hint(entry.value, known) or " Define it there, as in group_vars/all.yml."
        entry.at.error(f"{shown(entry.value) or 'This name'} is not in {variable}.{advice}")
    return known.get(entry.value)


def _own_layers(layers: list[Any], at: KeyPath) -> dict[str, list[ServiceLayer]]:
    services: dict[str, list[ServiceLayer]] = {}
    for depth, layer in enumerate(layers):
        for name, entry in at.mapping(layer).items():
            if not NAME.fits(name):
                (at / name).error(f"should have {NAME.described}.")
            if entry is None and depth:
                services.pop(name, None)
            else:
                services.setdefault(name, []).append(read_layer(entry, at / name, SERVICE_KEYS))
    if len(services) > MAX_SERVICES:
        at.error(f"has {len(services)} services, and a host can have {MAX_SERVICES}.")
    return services
