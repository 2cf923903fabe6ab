"""Runs in a staged vLLM's Python: reads {argv, variables} on standard input, and prints that vLLM's verdict.

vLLM's names move between releases. What cannot be found is reported as not checked, and never refuses anything.
"""

# pylint: disable=ansible-bad-function  # a program of its own, not a part of a module
from __future__ import annotations

import argparse
import contextlib
import dataclasses
import difflib
import importlib
import io
import json
import logging.handlers
import os
import re
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

MARK = "VERDICT "
REFUSALS = {"ValueError", "TypeError", "ArgumentTypeError", "FileNotFoundError", "VLLMClientError"}
# Each flag with the method that loads its plugin, and where that method's class may be.
PLUGINS = {
    "tool_parser_plugin": (
        "import_tool_parser",
        *("vllm.tool_parsers:ToolParserManager", "vllm.entrypoints.openai.tool_parsers:ToolParserManager"),
    ),
    "reasoning_parser_plugin": ("import_reasoning_parser", "vllm.reasoning:ReasoningParserManager"),
}
LOADED: set[str] = set()


def find(*places: str) -> Any:
    """The first of these "module:name" that this vLLM has."""
    broken = ""
    for place in places:
        module, __, name = place.partition(":")
        try:
            if (found := getattr(importlib.import_module(module), name, None)) is not None:
                return found
        except (ImportError, AttributeError) as error:
            has_moved = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
            broken = broken or ("" if has_moved else f"importing {module} failed: {error}")
    raise LookupError(broken or f"this vLLM has no {places[0].replace(':', '.')}")


def registered(manager: Any, table: str) -> Iterable[str]:
    return list(manager.list_registered() if hasattr(manager, "list_registered") else getattr(manager, table))


def tool_parsers() -> Iterable[str]:
    return registered(find(*PLUGINS["tool_parser_plugin"][1:]), "tool_parsers")


def attention_backends() -> Iterable[str]:
    places = ("vllm.v1.attention.backends.registry", "vllm.attention.backends.registry")
    return ["auto", *find(*(f"{place}:AttentionBackendEnum" for place in places)).__members__]


def kv_cache_dtypes() -> Iterable[str]:
    """Plugins add to the list, where there is one."""
    found = find("vllm.config.cache:KV_CACHE_DTYPES", "vllm.config.cache:CacheDType", "vllm.config:CacheDType")
    return found if isinstance(found, list) else typing.get_args(found)


# The parser lets any value of these through. Each has the flag with which a user may bring further values.
NAMED: dict[str, tuple[Callable[[], Iterable[str]], str]] = {
    "tool_call_parser": (tool_parsers, "tool_parser_plugin"),
    "reasoning_parser": (
        lambda: registered(find("vllm.reasoning:ReasoningParserManager"), "reasoning_parsers"),
        "reasoning_parser_plugin",
    ),
    "kv_cache_dtype": (kv_cache_dtypes, ""),
    "attention_backend": (attention_backends, ""),
    "quantization": (lambda: ["auto", *find("vllm.model_executor.layers.quantization:QUANTIZATION_METHODS")], ""),
    "load_format": (lambda: find("vllm.model_executor.model_loader:_LOAD_FORMAT_TO_MODEL_LOADER"), ""),
}
ANY_CASE = ("attention_backend", "quantization", "load_format")


def unknown(what: str, value: str, known: Iterable[str]) -> str:
    names = sorted(known)
    near = difflib.get_close_matches(value, names, n=3)
    return f"{what} {value} is unknown. " + (
        f"Did you mean {' or '.join(near)}?" if near else f"It has: {', '.join(names)}."
    )


def check_name(name: str, parsed: argparse.Namespace, default: Any) -> Iterator[str]:
    (known, plugin), value = NAMED[name], getattr(parsed, name, None)
    if not isinstance(value, str) or value == default or (getattr(parsed, plugin, None) and plugin not in LOADED):
        return
    if name == "tool_call_parser" and not getattr(parsed, "enable_auto_tool_choice", True):
        return  # vLLM does not look at it then
    names = list(known())
    if names and value not in names and not (name in ANY_CASE and value.lower() in map(str.lower, names)):
        yield unknown("--" + name.replace("_", "-"), value, names)


def check_plugin(name: str, parsed: argparse.Namespace) -> Iterator[str]:
    """vLLM only logs a plugin's failure. A rank without an API loads no tool parser."""
    path = getattr(parsed, name, None)
    if not path or (name == "tool_parser_plugin" and getattr(parsed, "headless", False)):
        return
    method, *places = PLUGINS[name]
    load = getattr(find(*places), method)
    log, logged = logging.getLogger("vllm"), logging.handlers.BufferingHandler(999)
    log.addHandler(logged)
    try:
        load(path)
        # What the plugin imports can log tracebacks too, as of an optional package that is broken.
        own = (record for record in logged.buffer if str(record.msg).startswith("Failed to load module"))
        failure = next((record.exc_info[1] for record in own if record.exc_info), None)
    except Exception as error:
        failure = error
    log.removeHandler(logged)
    if not failure:
        LOADED.add(name)
    elif re.search(r"\b(CUDA|GPUs?|libcuda|NVML)\b", str(failure)):  # only here does it see none
        raise failure
    else:
        yield f"--{name.replace('_', '-')} {path} does not load: {type(failure).__name__}: {failure}."


def check_template(parsed: argparse.Namespace) -> Iterator[str]:
    """vLLM would start, and fail at each chat."""
    if not (text := getattr(parsed, "chat_template", None)):
        return
    jinja = importlib.import_module("jinja2")
    try:
        text = Path(text).read_text(encoding="utf-8") if os.path.isfile(text) else text  # noqa: PTH113
        plain = re.sub(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}", "", text)  # a tag that Transformers adds
        jinja.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(plain)
    except (OSError, UnicodeDecodeError) as error:
        yield f"--chat-template cannot be read: {error}."
    except jinja.TemplateSyntaxError as error:
        yield f"--chat-template is not valid Jinja, in line {error.lineno}: {error.message}"


def check_access(argv: list[str]) -> Iterator[str]:
    """Only an image knows whom it runs as."""
    model = Path(argv[0])
    for path in (model, *model.glob("config.json"), *model.glob("*.safetensors")):
        if path.exists() and not os.access(path, os.R_OK):
            yield f"Its user {os.getuid()} cannot read {path}. Make it readable, or set container.user to its owner."
            return


def check_speculation(parsed: argparse.Namespace) -> Iterator[str]:
    if given := getattr(parsed, "speculative_config", None):
        known = [field.name for field in dataclasses.fields(find("vllm.config:SpeculativeConfig"))]
        for key in given:
            if key.replace("-", "_") not in known:
                yield unknown("The --speculative-config key", key, known)


def check_share(parsed: argparse.Namespace) -> Iterator[str]:
    share = getattr(parsed, "gpu_memory_utilization", None)
    if isinstance(share, (int, float)) and not 0 < share <= 1:
        yield f"--gpu-memory-utilization is a fraction such as 0.8, not {share:g}."


def validate(argv: list[str], variables: list[str]) -> dict[str, Any]:
    with contextlib.suppress(LookupError, ImportError):  # without a GPU, older releases find no platform at all
        platforms = importlib.import_module("vllm.platforms")
        if not platforms.current_platform.device_type:
            platforms.current_platform = find("vllm.platforms.cpu:CpuPlatform")()  # type: ignore[attr-defined]
    with contextlib.suppress(LookupError):
        find("vllm.plugins:load_general_plugins")()
    command = find("vllm.entrypoints.cli.serve:ServeSubcommand")()
    parser = find("vllm.utils.argparse_utils:FlexibleArgumentParser", "vllm.utils:FlexibleArgumentParser")()
    serve = command.subparser_init(parser.add_subparsers(dest="subparser"))
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed = parser.parse_args(["serve", *argv])
        command.validate(parsed)
    except SystemExit:
        return {"errors": [complaint.getvalue().split("error: ", 1)[-1].strip()]}
    except Exception as error:
        if not REFUSALS.intersection(kind.__name__ for kind in type(error).__mro__):
            raise
        is_example = "path-like" in str(error) and "(examples/" in str(error)
        return {"errors": [str(error) + " This image has no examples: write vllm:examples/NAME." * is_example]}

    errors: list[str] = []
    warnings: list[str] = []
    checks = {name: check_plugin(name, parsed) for name in PLUGINS}  # first, since they add names
    checks.update(chat_template=check_template(parsed), model=check_access(argv))
    checks.update({name: check_name(name, parsed, serve.get_default(name)) for name in NAMED})
    checks.update(speculative_config=check_speculation(parsed), gpu_memory_utilization=check_share(parsed))
    for name, check in checks.items():
        try:
            errors += check
        except Exception as error:
            warnings.append(f"The value of --{name.replace('_', '-')} was not checked beforehand: {error}")
    with contextlib.suppress(LookupError):
        read = find("vllm.envs:environment_variables")
        idle = [name for name in variables if name.startswith("VLLM_") and name not in read]
        warnings += [f"This version of vLLM ignores {', '.join(idle)}."] if idle else []
    return {"errors": errors, "warnings": warnings}


def main() -> None:
    request = json.load(sys.stdin)
    try:
        verdict = validate(request["argv"], request["variables"])
    except Exception as error:
        verdict = {"skipped": f"its parser cannot be reached ({str(error)[:200]})."}
    print("\n" + MARK + json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main()
