"""Runtimes that are staged without a service: by the modules image and source_build, and by their roles."""

from __future__ import annotations

from typing import Any

from ...module_utils.schema.spec import EnvironmentSpec, ImageSpec, Runtime
from ...module_utils.schema.validator import KeyPath, choices_hint, shown
from .image_build import IMAGE
from .runtime import ENVIRONMENT_KEYS, read_runtime
from .settings import Variables
from .source import SOURCE_KEYS
from .uploads import Uploads

IMAGES = "vllm_images"
LISTS = (IMAGES, "vllm_source_builds")
RuntimeSpec = ImageSpec | EnvironmentSpec


def read_image(value: Any, at: KeyPath, files: Uploads) -> ImageSpec | None:
    given = at.fields(value, ("name", "build"), {"image": "is called name here."})
    if len(given) != 1:
        at.error("needs either name or build.")
        return None
    if "build" in given:
        return read_runtime(given, at, files).image
    return ImageSpec((at / "name").text(given["name"], IMAGE))


def read_source_build(value: Any, at: KeyPath, files: Uploads) -> EnvironmentSpec | None:
    given = at.fields(value, ("source", *ENVIRONMENT_KEYS), dict.fromkeys(SOURCE_KEYS, "belongs under source."))
    if "source" not in given:
        at.error("needs source, as in source: {repo: URL, ref: v0.35.0}.")
        return None
    return read_runtime(given, at, files).environment


def read_listed(given: Variables, variable: str, files: Uploads) -> list[tuple[str, RuntimeSpec]]:
    """Each item of vllm_images or vllm_source_builds, with its name if it has one."""
    value, at = given[variable]
    if not value:
        return []
    defined, defined_at = given["vllm_runtimes"]
    runtimes, found = defined_at.mapping(defined), []
    for here, item in at.each(value):
        spec: RuntimeSpec | None
        if not isinstance(item, str):
            spec = (read_image if variable == IMAGES else read_source_build)(item, here, files)
        elif item in runtimes:
            spec = _defined(variable, read_runtime(runtimes[item], defined_at / item, files), here)
        elif variable == IMAGES and {":", "/"} & set(item):  # a mistyped runtime must not be pulled from Docker Hub
            spec = ImageSpec(here.text(item, IMAGE))
        else:
            here.error(f"{shown(item)} is not in vllm_runtimes.{choices_hint(item, runtimes) or ' Define it there.'}")
            continue
        found += [(item if isinstance(item, str) else "", spec)] if spec else []
    return found


def _defined(variable: str, runtime: Runtime, at: KeyPath) -> RuntimeSpec | None:
    is_source = bool(runtime.environment and runtime.environment.source)
    if (runtime.image or runtime.environment) and not (runtime.image if variable == IMAGES else is_source):
        at.error(f"names a runtime that has no {'image or build' if variable == IMAGES else 'source'}.")
    return runtime.image or runtime.environment
