"""The other builds of a runtime: releases, images' tags and nightlies, and the wheels of vLLM's commits."""

from __future__ import annotations

import platform
import re
import urllib.parse
from dataclasses import dataclass, replace
from typing import Literal

from ..common import serialize
from ..common.errors import FleetError, redact, required
from ..common.text import numbers
from ..schema.spec import EnvironmentSpec
from ..system.layout import Node
from . import download, kinds
from .images import tags
from .images.pin import IMAGE_ID, ImageName, ImagePin
from .venvs import indexes, tree, uv
from .venvs.pins import EnvironmentPin

# What differs between the names of one series, as in v0.35.0-cu130, nightly-20260704 and nightly-COMMIT.
HASH = r"(?<![0-9a-z])(?=[0-9]*[a-f]|[0-9]{40})[0-9a-f]{7,40}(?![0-9a-z])"
DATE = r"(?<![0-9])20[0-9]{6}(?![0-9])"
NUMBER = r"(?<![0-9.])[0-9]+(?:\.[0-9]+)+(?:\.post[0-9]+)?"
STEP, LOCAL = r"(?:(a|b|rc|\.dev)([0-9]+))", r"(?:\+g[0-9a-f]+)?"
PRERELEASE = f"{STEP}+{LOCAL}"
PARTS = re.compile(f"(?P<hash>{HASH})|(?P<date>{DATE})|(?P<number>{NUMBER}(?:{PRERELEASE})?)")
OTHERS = re.compile(r"(?:cuda|cu|rocm|ubuntu|python|py|torch)$")  # whose numbers these are
REQUIREMENT = re.compile(r"(vllm(?:\[[^\]]*\])?)\s*(?:==\s*([0-9][\w.+!]*)$)?", re.IGNORECASE)
FILE = re.compile(r"vllm-([0-9][^-]*?)(?:-.*\.whl|\.tar\.gz)")
WHEELS = "https://wheels.vllm.ai"


class Missing(FleetError):
    """It has not been built, or is kept no longer."""


@dataclass(frozen=True)
class Origin:
    """Where a runtime names its version."""

    kind: Literal["image", "release", "git"]
    keys: tuple[str, ...]  # within the runtime, as the inventory has it
    text: str

    @property
    def name(self) -> str:
        """Its tag, version or ref. Empty where it names none."""
        if self.kind == "image":
            return "" if IMAGE_ID.fullmatch(self.text) else ImageName.parse(self.text).tag
        if self.kind == "release":
            named = REQUIREMENT.match(self.text)
            return (named[2] or "") if named else ""
        return self.text

    def naming(self, name: str) -> str:
        if self.kind == "image":
            return f"{ImageName.parse(self.text).repository}:{name}"
        if self.kind == "release":
            named = REQUIREMENT.match(self.text)
            return f"{named[1] if named else 'vllm'}=={name.removeprefix('v')}"
        return name


def origin_of(pin: serialize.Data) -> Origin | None:
    """None for a folder or a file of the user's."""
    wanted = pin["wanted"]
    for outer in ("build", "source"):
        if "repo" in wanted.get(outer, {}):
            return Origin("git", (outer, "ref"), wanted[outer].get("ref", ""))
    if image := wanted.get("image") or wanted.get("build", {}).get("base"):
        return Origin("image", ("image",) if "image" in wanted else ("build", "base"), image)
    if text := wanted.get("wheel") or wanted.get("source", {}).get("archive"):
        return Origin("release", ("wheel",) if "wheel" in wanted else ("source", "archive"), text)
    return None


def at(pin: serialize.Data, name: str) -> serialize.Data:
    """The unresolved pin of the same runtime at that tag, version or ref."""
    origin, wanted = required(origin_of(pin)), pin["wanted"]
    outer, *inner = origin.keys
    rest = {key: item for key, item in wanted[outer].items() if key != "sha256"} if inner else {}  # of the old archive
    value = {**rest, inner[0]: origin.naming(name)} if inner else origin.naming(name)
    moved = {
        key: [_in_path(origin.name).sub(name.removeprefix("v"), url) for url in wanted[key]]
        for key in places_of(pin, origin.name)
        if origin.kind == "release"
    }
    return {"wanted": {**wanted, outer: value, **moved}}


def places_of(pin: serialize.Data, version: str) -> dict[str, list[str]]:
    """By key, the runtime's addresses that have only this version, as https://wheels.vllm.ai/0.33.0/cu130."""
    given = {key: pin["wanted"].get(key, []) for key in ("indexes", "find_links") if version}
    return {key: found for key, urls in given.items() if (found := list(filter(_in_path(version).search, urls)))}


def _in_path(version: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<=/)|(?<=/v)){re.escape(version.partition('+')[0])}(?=/|$)")


def additions(pin: serialize.Data) -> dict[tuple[str, ...], list[str]]:
    """The names of a runtime's patches and mods, by where it lists them."""
    return {
        (outer, key): [item.get("folder", item)["name"] for item in pin["wanted"].get(outer, {}).get(key, [])]
        for outer, key in (("source", "patches"), ("build", "patches"), ("build", "mods"))
    }


def series(node: Node, pin: serialize.Data, name: str) -> list[str]:
    """The builds that are named like `name`, oldest first. Empty for a name that moves, such as latest."""
    origin, known = required(origin_of(pin)), kinds.load(pin)
    if not (pattern := _pattern(name, with_nightlies=".dev" in name)):
        return []
    if origin.kind == "image":
        image, part = ImageName.parse(origin.text), max(re.split(HASH, name), key=len)
        listed = tags.by_age(node, image, part) if is_hashed(name) else tags.every(node, image)
    elif origin.kind == "git":
        source = required(known.wanted.build).source if isinstance(known, ImagePin) else known.wanted.source
        listed = tree.remote_tags(node, source)
    else:
        wanted, narrow = pin["wanted"], places_of(pin, origin.name)
        rest = {key: [url for url in wanted[key] if url not in urls] for key, urls in narrow.items()}
        listed = _releases(node, serialize.load(EnvironmentPin, {**pin, "wanted": {**wanted, **rest}}))
    found = [item for item in dict.fromkeys(listed) if re.fullmatch(pattern, item)]
    if not found and origin.kind != "git":  # a branch may have a number in its name
        raise FleetError(f"No build that is named like {name} is listed for {known.title}.")
    return found if is_hashed(name) else sorted(found, key=order)


def between(node: Node, pin: serialize.Data, good: str, bad: str) -> list[str]:
    """With both ends."""
    if not _pattern(good) or _pattern(good) != _pattern(bad):
        raise FleetError(
            f"{good} and {bad} are not named in the same way, so the builds between them cannot be listed. Give both "
            "a version, a date or a commit, as in v0.34.0 and v0.36.0."
        )
    names = series(node, pin, good)
    if not is_hashed(good):
        names = [good, *(name for name in names if order(good) < order(name) < order(bad)), bad]
    if gone := [name for name in (good, bad) if name not in names]:
        raise FleetError(
            f"The registry does not have {gone[0]}. Its oldest is {names[0]}; vLLM's wheels go further back."
        )
    if names.index(good) >= names.index(bad) or order(good) > order(bad):
        raise FleetError(f"--bad {bad} does not come after --good {good}. Name the older one as good.")
    return names[names.index(good) : names.index(bad) + 1]


def is_hashed(name: str) -> bool:
    """Only its registry knows its place in the series."""
    return {part.lastgroup for part in _parts(name)} == {"hash"}


def order(name: str) -> list[tuple[int, ...]]:
    """Within a series that is not hashed. As in PEP 440: 1.dev9, 1rc1.dev9, 1rc1, 1."""
    parts = {part.lastgroup: part[0] for part in _parts(name)}
    release = re.sub(f"{PRERELEASE}$", "", number := parts.get("number", ""))
    steps = [((".dev", "a", "b", "rc").index(word), int(count)) for word, count in re.findall(STEP, number)]
    return [numbers(parts.get("date", "")), numbers(release), *steps, (9,)]


def _parts(name: str) -> list[re.Match[str]]:
    """Of several numbers, only the one that looks most like vLLM's."""
    found = [part for part in PARTS.finditer(name) if not (part["number"] and OTHERS.search(name[: part.start()]))]
    own = max((part for part in found if part["number"]), key=lambda part: part[0].count(".") > 1, default=None)
    return [part for part in found if part is own or not part["number"]]


def _pattern(name: str, with_nightlies: bool = False) -> str:
    """A release candidate's series has only the releases."""
    pattern, done = "", 0
    number = f"{NUMBER}{STEP}*{LOCAL * ('+g' in name)}" if with_nightlies else NUMBER
    for part in _parts(name):
        own = number if part["number"] else DATE if part["date"] else f"[0-9a-f]{{{len(part[0])}}}"
        pattern, done = pattern + re.escape(name[done : part.start()]) + own, part.end()
    return pattern and pattern + re.escape(name[done:])


def _releases(node: Node, pin: EnvironmentPin) -> list[str]:
    with uv.sources_of(node, pin) as sources:
        page = f"{indexes.address(sources.index_of('vllm')).rstrip('/')}/vllm/"
        page = urllib.parse.urljoin("file:", page) + "index.html" if page.startswith(("/", "file:")) else page
        offered = _files(indexes.anchors(node, page, sources.scratch), is_source=bool(pin.wanted.source))
    # ==0.35.0 also takes 0.35.0+cpu.
    return [name for version in offered.values() for name in (version, version.partition("+")[0])]


def _files(anchors: list[dict[str, str]], is_source: bool = False) -> dict[str, str]:
    """The version of each that this node can use, by its address."""
    endings = (".tar.gz",) if is_source else (f"{platform.machine()}.whl", "-any.whl")
    paths = {item["href"]: urllib.parse.urlsplit(item["href"]).path for item in anchors if "data-yanked" not in item}
    names = {url: urllib.parse.unquote(path).rpartition("/")[2] for url, path in paths.items()}
    return {url: named[1] for url, name in names.items() if name.endswith(endings) and (named := FILE.fullmatch(name))}


# Source: vLLM 0.36.0 docs/contributing/ci/nightly_builds.md.


def commit_index(pin: EnvironmentPin) -> str:
    """With {commit} in it, and the variant that the runtime has now."""
    for url in (*pin.wanted.indexes, pin.wanted.wheel):
        if found := re.search(rf"{re.escape(WHEELS)}/[^/]+/((?:cu|rocm)[0-9]+|cpu|xpu)(?:/|$)", url):
            return f"{WHEELS}/{{commit}}/{found[1]}"
    variant = re.search(r"[+.](cpu|xpu)$", pin.versions.get("vllm", ""))
    own = variant[1] if variant else f"cu{pin.wanted.cuda.replace('.', '')}" if pin.wanted.cuda else ""
    return f"{WHEELS}/{{commit}}/{own}".rstrip("/")


def at_commit(node: Node, pin: serialize.Data, index: str, commit: str) -> serialize.Data:
    """The unresolved pin of the same runtime with that commit's wheel."""
    known = EnvironmentPin(serialize.load(EnvironmentSpec, pin["wanted"]))
    page = f"{index.format(commit=commit).rstrip('/')}/vllm/"
    with uv.sources_of(node, known) as sources:
        try:
            offered = _files(indexes.anchors(node, sources.with_login(page), sources.scratch))
        except download.DownloadRefused as error:
            if error.status not in (403, 404):  # S3 gives either for what it lacks
                raise
            offered = {}
    if not offered:
        raise Missing(f"{redact(page)} has no wheel for {platform.machine()}. For another variant, pass --wheels.")
    url = re.sub(r"(?<=://)[^/@]+@", "", min(offered))
    name = named[1] if (named := REQUIREMENT.match(known.wanted.wheel)) else "vllm"
    return {"wanted": serialize.dump(replace(known.wanted, wheel=f"{name} @ {url}"))}
