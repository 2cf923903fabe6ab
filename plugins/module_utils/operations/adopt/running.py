"""Finding a node's other vLLM servers, and what each really runs. It only reads."""

from __future__ import annotations

import importlib.metadata
import json
import posixpath
import re
import shlex
import shutil
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ...artifacts.models.pin import COMMIT, REPOSITORY
from ...schema import flags
from ...schema.credentials import has_credentials, holds_secret, is_secret, is_secret_flag
from ...serving.control import unmanaged
from ...serving.control.startup import server_processes
from ...serving.control.unmanaged import server_arguments
from ...serving.supervisors.choice import supervisor_of
from ...system import docker, processes
from ...system.layout import Node
from . import container

# A login's or a unit's environment is mostly about other things.
FOR_SERVERS = re.compile(
    r"(VLLM|NCCL|GLOO|UCX|CUDA|CUBLAS|CUDNN|NVCC|NVIDIA|TORCH\w*|PYTORCH|TRITON|FLASHINFER|OMP|MKL|RAY|TIKTOKEN"
    r"|SAFETENSORS|TOKENIZERS|TRANSFORMERS|LMCACHE|OTEL|HF|HUGGING\w+)_\w+|MAX_JOBS|LD_PRELOAD|LD_LIBRARY_PATH"
    r"|PYTHONPATH|PYTHONHASHSEED"
)
ORDINARY = re.compile(
    r"(SSH|SUDO|XDG|LC|DBUS|SYSTEMD|TMUX|TERM|CONDA|MOTD|LESS|MEMORY_PRESSURE|VIRTUAL_ENV|UV)\w*|PATH|HOME|HOSTNAME|_"
    r"|USER|LOGNAME|SHELL|SHLVL|(OLD)?PWD|LANG(UAGE)?|LS_COLORS|MAIL|INVOCATION_ID|JOURNAL_STREAM|DISPLAY|EDITOR|PS1"
)
OTHER_CONTAINER = re.compile(r"libpod-|kubepods")
NOT_DOCKERS = "It runs under Podman or Kubernetes. Set its runtime and paths, or import what started it instead."
SERVED_NAME = "served-model-name"
CONFIG, LARGEST_CONFIG = "config.yaml", 100_000


@dataclass(frozen=True)
class FoundServer:
    label: str
    paste: str  # a shell command, with a mask in place of each secret
    runtime: dict[str, Any]
    uses_gpus: bool = True
    revisions: dict[str, str] = field(default_factory=dict)  # the commit in its cache, by repository
    hf_cache: str = ""  # on the node
    notes: list[str] = field(default_factory=list)


def find(node: Node) -> list[FoundServer]:
    statuses = supervisor_of(node).statuses()
    ours = {item.pid for name, status in statuses.items() for item in server_processes(name, status.pid)}
    servers = {item.pid for item in processes.every() if server_arguments(processes.argv(item.pid)) is not None} - ours
    # A forked worker has its parent's command line.
    return [describe(pid) for pid in sorted(servers) if not servers & set(processes.ancestors(pid)[1:])]


def describe(pid: int) -> FoundServer:
    argv, env = processes.argv(pid), processes.environment(pid)
    folder = next(iter(processes.links(pid, "cwd")), "/")
    cgroup = processes.text(pid, "cgroup")
    match = unmanaged.CONTAINER_ID.search(cgroup)
    details = docker.inspect("containers", match[1]) if match else None
    words, config = _with_config(pid, folder, server_arguments(argv) or [])
    words, cache = _with_whole_paths(pid, folder, words), _hub_cache(env)
    if details:
        image = docker.inspect("images", details["Image"])
        gone = [] if image else ["Docker no longer has its image, so set runtime.image to one that you can pull."]
        image = image or {"Id": details["Image"], "Config": {}}
        given, own = details["Config"].get("Env") or [], container.own_variables(details, image, env)
        kept = {name: value for name, value in own.items() if f"{name}={value}" in given or FOR_SERVERS.fullmatch(name)}
        runtime = {"image": container.image_name(details, image)}
        variables = [f"--env={name}={value}" for name, value in masked_env(kept, words).items()]
        start = ["docker", "run", *container.options(details), *variables, runtime["image"]]
        notes, on_node = gone + container.notes(details, pid), container.on_node(details, cache)
    else:
        own, on_node = env, cache
        kept = {name: value for name, value in env.items() if FOR_SERVERS.fullmatch(name)}
        runtime, notes = runtime_of(argv, env, folder)
        if OTHER_CONTAINER.search(cgroup):  # whose paths mean other things on the node
            runtime, notes, on_node = {"wheel": "vllm"}, [NOT_DOCKERS], ""
        start = ["env", *(f"{name}={value}" for name, value in masked_env(kept, words).items())]
    if "--headless" in words or re.search(r"(?m)^headless: *[Tt]rue", config):
        notes.append("It is a rank of a server on another node, and has no endpoint for site.yml to verify.")
    if left := sorted(name for name in own if name not in kept and not ORDINARY.fullmatch(name)):
        notes.append(f"These variables of its environment were left out: {', '.join(left)}.")
    holder = unmanaged.owning(pid)
    named = set(filter(REPOSITORY.fullmatch, re.split(r"""[\s="']""", " ".join([*words, config]))))
    commits = {name: _read(pid, f"{cache}/models--{name.replace('/', '--')}/refs/main").strip() for name in named}
    revisions = {name: commit for name, commit in commits.items() if COMMIT.fullmatch(commit)}
    script = [] if details else [shlex.join(["cd", folder])]  # for a relative model in its config file
    script += [f"cat > {CONFIG} <<'END_OF_CONFIG'", masked_config(config), "END_OF_CONFIG"] if config else []
    script.append(shlex.join([*start, "vllm", "serve", *(masked_words(words) or ["--port=8000"])]))
    return FoundServer(
        label=holder.label if holder else f"the process {pid}",
        paste="\n".join(script),
        runtime=runtime,
        uses_gpus=container.has_gpus(details) if details else True,
        revisions=revisions,
        hf_cache=on_node if revisions else "",
        notes=notes,
    )


def _with_config(pid: int, folder: str, words: list[str]) -> tuple[list[str], str]:
    """With the text of the file that --config names. vLLM does not load the one in --config=FILE."""
    if "--config" not in words[:-1]:
        return words, ""
    at = words.index("--config") + 1
    text = _read(pid, str(Path(folder, words[at]))).rstrip()
    if not text:
        return words, ""
    return [*words[:at], CONFIG, *words[at + 1 :]], text


def _read(pid: int, path: str) -> str:
    return processes.own_file(pid, path, LARGEST_CONFIG)


def _hub_cache(env: dict[str, str]) -> str:
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or env.get('HOME', '/root') + '/.cache'}/huggingface"
    return env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"


def _with_whole_paths(pid: int, folder: str, words: list[str]) -> list[str]:
    """Clients go on asking for the model by the name that it had."""
    whole, flag, names = [], "model", []
    for word in words:
        written, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        flag = flags.canonical(written)[0] if written else flag
        path = value if flag in (SERVED_NAME, "config") else _whole_path(pid, folder, value)
        whole.append(written + equals + path)
        names += [value] if flag == "model" and path != value else []
    is_named = any(flags.canonical(word.partition("=")[0])[0] in (SERVED_NAME, "config") for word in words)
    return whole + ([f"--{SERVED_NAME}", names[0]] if names and not is_named else [])


def _whole_path(pid: int, folder: str, word: str) -> str:
    """A bare word is a path only if it is a model's folder: it may be a name that some file has too."""
    if word.startswith(("-", "/")) or not word:
        return word
    path = posixpath.normpath(f"{folder}/{word}")
    return path if _read(pid, f"{path}/config.json") or ({".", "/"} & set(word) and _read(pid, path)) else word


# The runtime that matches the Python environment of a server outside a container.

OFTEN_REPLACED = ("transformers", "flashinfer-python")
RELEASE = re.compile(r"[0-9.]+(\.post[0-9]+)?")


def runtime_of(argv: list[str], env: dict[str, str], folder: str) -> tuple[dict[str, Any], list[str]]:
    """With notes on what the runtime does not reproduce. Nothing of that environment is run."""
    installed = _installed(argv, env, folder)
    if not (vllm := installed.get("vllm")):
        return {"wheel": "vllm"}, ["Its vLLM's version cannot be read, so the runtime is the newest. Set the version."]
    runtime, notes = _of_vllm(vllm)
    versions = {name: installed[name].version for name in OFTEN_REPLACED if name in installed}
    if overrides := [f"{name}=={version}" for name, version in versions.items() if RELEASE.fullmatch(version)]:
        runtime["overrides"] = overrides
    others = [f"{name} {installed[name].version}" for name in ("torch", *OFTEN_REPLACED) if name in installed]
    notes.append(f"Its other packages are resolved anew. It runs with {', '.join(others) or 'no torch'}.")
    return runtime, notes


def _of_vllm(vllm: importlib.metadata.Distribution) -> tuple[dict[str, Any], list[str]]:
    try:
        origin = json.loads(vllm.read_text("direct_url.json") or "{}")
    except ValueError:
        origin = {}
    url = "" if has_credentials(origin.get("url", "")) else origin.get("url", "")
    path = unquote(urlsplit(url).path) if url.startswith("file:") else ""
    if url and "vcs_info" in origin:
        return {"source": {"repo": url, "ref": origin["vcs_info"]["commit_id"]}}, []
    if url.endswith(".whl") and (not path or Path(path).exists()):
        return {"wheel": path or url}, []
    if not origin and RELEASE.fullmatch(vllm.version):
        return {"wheel": f"vllm=={vllm.version}"}, []
    if path and Path(path, ".git").exists() and (commit := re.search(r"\+g([0-9a-f]{7,40})", vllm.version)):
        note = f'It was built from {path}. Edits there are not carried over; and set cuda, as in "13.2".'
        return {"source": {"repo": path, "ref": commit[1]}}, [note]
    note = f"vLLM {vllm.version} is not a published release. Name its wheel or its source, or its index in indexes."
    return {"wheel": f"vllm=={vllm.version}"}, [note]


def _installed(argv: list[str], env: dict[str, str], folder: str) -> dict[str, importlib.metadata.Distribution]:
    """By the interpreter as it was named: /proc's link leads out of a virtual environment."""
    program = argv[0] if "/" in argv[0] else shutil.which(argv[0], path=env.get("PATH", "")) or argv[0]
    prefix = Path(folder, program).parent.parent
    roots = [Path(env.get("HOME", "/root"), ".local"), prefix / "local", prefix]
    if (prefix / "pyvenv.cfg").exists():
        roots = [prefix]
    paths = [str(path) for root in roots for path in sorted(root.glob("lib/python3*/*-packages"))]
    found = reversed(list(importlib.metadata.distributions(path=paths)))  # the first on the path wins
    return {str(item.metadata["Name"]).lower().replace("_", "-"): item for item in found}


# Keeping the secrets of a launch on its node: what a module returns shows in -vvv.

MASK = "https://user:masked-secret@masked"  # whoever reads it takes it for a secret, under any name
NEXT_ENTRY = re.compile(r"\n(?=[^\s\]}-])")


def masked_env(env: dict[str, str], words: list[str]) -> dict[str, str]:
    """A script may hand a flag its secret from a variable of any name."""
    hidden = {word for word, masked in zip(words, masked_words(words), strict=True) if word != masked}
    secrets = {word.partition("=")[2] if word.startswith("--") else word for word in hidden}
    secrets |= {value for name, value in env.items() if is_secret(name, value)}
    return {
        name: MASK if value and (is_secret(name, value) or holds_secret(value, secrets)) else value
        for name, value in env.items()
    }


def masked_words(words: list[str]) -> list[str]:
    masked, flag = [], ""
    for word in words:
        lead, value = "", word
        if word.startswith("--") or (word[:1] == "-" and re.split("[.=]|(?<=^O)", word[1:])[0] in flags.ALIASES):
            flag, equals, value = word.partition("=")
            lead = flag + equals
        masked.append(lead + MASK if value and is_secret_flag(flag, value) else word)
        if value and flags.canonical(flag)[0] != "api-key":  # which alone takes several
            flag = ""
    return masked


def masked_config(text: str) -> str:
    """Entry by entry, and without the comments, where old keys linger."""
    entries = []
    for entry in NEXT_ENTRY.split(re.sub(r"(?m)^#.*\n?", "", textwrap.dedent(text))):
        key = re.match(r"""["']?([\w.-]+)["']? *:""", entry)
        if is_secret_flag(key[1] if key else "", entry[key.end() :].strip() if key else entry):
            count = len(re.findall(r"(?m)^ *- ", entry)) or (entry.count(",") + 1 if "[" in entry else 1)
            entry = f"{key[1]}: [{', '.join([repr(MASK)] * count)}]" if key else ""
        entries.append(entry)
    return "\n".join(entries)
