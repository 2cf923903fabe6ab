"""What is rendered imports as it was, and nothing gives a traceback."""

import contextlib
import os
import shlex
from dataclasses import replace

import pytest
import yaml
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema import flags
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.args import LIFTED, REFUSED
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.distributed import (
    BACKEND_FLAGS,
    OUTSIDE_FLAGS,
    RANK_FLAGS,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.rendering import launches
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import units
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.snippets import PlainLoader
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.importer import paste, writing
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.importer.repair import damage
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins import planning
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unit.importer.pastes import CASES, described, one
from tests.unit.serving import world

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_ROUNDS", "40")),
    suppress_health_check=list(HealthCheck),
)
TRICKY = [*"ab1 '\"\\$%`#;&|<>(){}[]*~=,:-\n\t\u00e9\u201c\u2013", "{{ x }}", "$HOME", "%h", "<x>", "\\\n", " \\ "]
texts = st.lists(st.sampled_from(TRICKY), min_size=1, max_size=6).map("".join).map("v{}v".format)
words = st.from_regex(r"[a-z][a-z0-9_]{0,6}", fullmatch=True).map("x{}".format)
values = st.recursive(
    st.integers(-9, 10**9) | st.booleans() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, min_size=1, max_size=2),
    max_leaves=4,
)
BY_KIND = {
    "switch": st.booleans(),
    "bare": st.just(True),
    "number": st.integers(-1, 10**6) | st.sampled_from([0.85, 0.5, "32K", "auto"]),
    "text": texts | st.just("-x_y"),
    "json": st.dictionaries(words, values, min_size=1, max_size=2),
    "json list": st.lists(texts, min_size=1, max_size=2),
    "list": st.lists(words, min_size=1, max_size=3),
    "commas": st.lists(st.integers(0, 9), min_size=1, max_size=3),
    "repeated": st.lists(words, min_size=1, max_size=3),
}
OWN_KEYS = (*LIFTED, *REFUSED, *flags.ALIASES, "tokenizer", "tokenizer-revision", "lora-modules")
OWN_KEYS += (*OUTSIDE_FLAGS, *RANK_FLAGS, *BACKEND_FLAGS)  # these need a key that no command shows
flag = st.sampled_from(sorted(BY_KIND)).flatmap(
    lambda kind: st.tuples(
        st.sampled_from([name for name in flags.KINDS if flags.KINDS[name] == kind and name not in OWN_KEYS]),
        BY_KIND[kind],
    )
)
address = {
    "host": st.sampled_from(["0.0.0.0", "10.0.0.2", "::1"]),
    "port": st.integers(1024, 9000),
    "served-model-name": st.lists(words, min_size=1, max_size=2),
}
args = st.builds(
    lambda pairs, more: dict(pairs) | more, st.lists(flag, max_size=6), st.fixed_dictionaries({}, optional=address)
)
models = st.sampled_from(["org/model", "gpt2", "/srv/my models/a$b", "/m/100%"])
containers = st.fixed_dictionaries(
    {},
    optional={
        "network": st.just("bridge"),
        "ports": st.just(["19090:19090"]),
        "ipc": st.sampled_from(["host", "private"]),
        "shm_size": st.just("8g"),
        "memory": st.just("64g"),
        "pids_limit": st.integers(1, 9999),
        "user": st.just("1000:1000"),
        "volumes": st.just(["/data dir:/data:ro", "named:/named"]),
        "ulimits": st.just({"memlock": -1, "nofile": "1:2"}),
        "options": st.just(["--cap-add=SYS_NICE"]),
    },
)
services = st.fixed_dictionaries(
    {"model": models, "args": args, "env": st.dictionaries(words.map("V_{}_1".format), texts, max_size=3)},
    optional={"gpus": st.sampled_from(["none", [0], [1, 0], ["GPU-ab12"]]), "api_key": st.just("key")},
).flatmap(
    lambda service: (
        st.fixed_dictionaries({"runtime": st.just(world.IMAGE), "container": containers}).map(service.__or__)
        | st.sampled_from([service, {**service, "user": "llm"}])
    )
)


def rendered(keys, supervisor="systemd"):
    """As `vllm-fleet render` does before there is a lock: the service, its command and its unit."""
    host_config, site = (
        world.described({"chat": {**keys, "allow_unauthenticated": True}}),
        replace(world.SITE, supervisor=supervisor),
    )
    service = host_config.services["chat"]
    staged = {slot: staging.predicted(want, site) for slot, want in planning.specs_of(service).items()}
    built = launches.build(service, host_config.secrets["chat"], staged, Observed(site=site))
    return (
        service,
        "vllm serve " + shlex.join(built.argv),
        units.render(built, world.LAYOUT, built.revision, supervisor),
    )


def reread(text, **options):
    """By way of the YAML that the user gets."""
    entry = one(text, **options)
    (service,) = yaml.load(writing.as_yaml([entry]), PlainLoader)["vllm_services"].values()
    return described([replace(entry, service=service)])[entry.name], entry


@SEEDED
@given(models, args, st.booleans())
def test_a_rendered_command_imports_as_the_same_service(model, args, keyed):
    keys = {"model": model, "args": args, **({"api_key": "key"} if keyed else {})}
    wanted, command, _ = rendered(keys)
    service, entry = reread(command, name="chat")
    assert service == wanted
    assert (entry.service.get("api_key", "auto") != "auto") == keyed


@SEEDED
@given(services, st.sampled_from(["systemd", "supervisord"]))
def test_a_rendered_unit_imports_as_the_same_service(keys, supervisor):
    wanted, command, unit = rendered(keys, supervisor)
    service, entry = reread(f"==> chat: {command}\n\n{unit}")
    assert service == (wanted if supervisor == "systemd" else replace(wanted, user=""))  # not in supervisord's script
    assert (entry.service.get("api_key", "auto") != "auto") == ("api_key" in keys)


def survives(data):
    with contextlib.suppress(FleetError):
        imported = paste.read(damage.decode(data))
        assert yaml.load(writing.as_yaml(imported).encode(), PlainLoader)


PIECES = [
    *TRICKY,
    "${",
    "$(",
    "$((",
    "<<E\n",
    "if ",
    "; then ",
    "\nfi\n",
    "- ",
    ": ",
    "&a ",
    "*a",
    "--",
    "\0",
    "vllm serve ",
]


@SEEDED
@given(st.randoms(use_true_random=True))
def test_no_mutation_of_a_case_gives_a_traceback(random):
    for _ in range(5):
        data = bytearray(random.choice(CASES).read_bytes())
        for _ in range(random.randint(1, 6)):
            at, other = random.randrange(len(data) + 1), random.choice(CASES).read_bytes()
            put = [random.choice(PIECES).encode(), random.randbytes(1), b"", other[random.randrange(len(other)) :][:60]]
            data[at : at + random.choice([0, 0, 1, 20])] = random.choice(put)
        survives(bytes(data))


@SEEDED
@given(st.binary(max_size=200) | st.text(max_size=200).map(lambda text: f"vllm serve {text}".encode("utf-16-le")))
def test_no_bytes_give_a_traceback(data):
    survives(data)


BOMBS = {
    "substitutions": "vllm serve " + "$(" * 5000,
    "defaults": 'vllm serve "' + "${a:-" * 5000,
    "blocks": "if true; then " * 40 + "vllm serve a/b; " + "fi; " * 40,
    "eval": "A='eval $A'; eval $A",
    "yaml": "services: " + "[" * 5000,
    "own alias": "services: &a {image: *a}",
    "aliases": "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
    "variables": "A=x\n" + "A=$A$A$A$A\n" * 40,
    "arrays": "A=(x)\n" + 'A=("${A[@]}" "${A[@]}")\n' * 40,
    "replacements": "A=xxxxxxxx\n" + "A=${A//x/$A}\n" * 9,
    "launches": "for a in {0..99}; do for b in {0..99}; do vllm serve m/$a$b; done; done",
    "recipe": "container: c\ndefaults:\n  a: '" + "{a}" * 999 + "'\ncommand: vllm serve {a}",
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_bomb_is_refused(kind):
    with pytest.raises(FleetError, match=r"32 levels deep|expand too far|more launches"):
        paste.read(BOMBS[kind])
