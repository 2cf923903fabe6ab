"""vllm-fleet bisect: the first release, nightly or commit with which a service goes wrong."""

from __future__ import annotations

import argparse
import os
import re
import tempfile
from dataclasses import replace

from ...module_utils.artifacts import builds, kinds
from ...module_utils.artifacts.venvs.pins import EnvironmentPin
from ...module_utils.artifacts.venvs.tree import COMMIT
from ...module_utils.common import commands, serialize
from ...module_utils.common.errors import FleetError, redact
from ...module_utils.common.humanize import count
from ...module_utils.operations.compare.regression import bisection_starts
from ...module_utils.operations.compare.versions import Builds
from ...module_utils.schema.credentials import has_credentials
from ...module_utils.schema.validator import shown
from ...module_utils.serving.launch.launch import RUNTIME
from ..report import tracker
from ..workflows.operate.compare import also_down
from ..workflows.operate.versions import Question
from . import report, versions
from .changing import is_confirmed
from .nodes import Nodes
from .versions import Deployed

HELP = "Find the first build of vLLM with which a service fails, answers worse or is slower."
DETAILS = """
  vllm-fleet bisect coder --good 0.33.0 --bad 0.36.0

For a wheel or source runtime it tries vLLM's published wheels, of releases or of single commits. For an image it tries
tags of one series, with your additions. A build that is not published or shows another fault is skipped, and each is
deleted after its trial. It ends with a report for vLLM's tracker, without secrets, hosts and paths. Read it before you
post it.

The service is down meanwhile. A search of wheels misses a fault in an image's other packages.
"""
REPOSITORY = "https://github.com/vllm-project/vllm.git"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("service", metavar="SERVICE", help="the service that got worse")
    parser.add_argument("--good", required=True, metavar="A", help="a version, an image's tag or a commit that works")
    parser.add_argument("--bad", required=True, metavar="B", help="a later one that does not work")
    versions.add_arguments(parser)
    parser.add_argument("--commits", action="store_true", help="try single commits, in place of releases")
    parser.add_argument("--repo", default=REPOSITORY, metavar="URL", help="a clone or mirror of vLLM, to list commits")
    parser.add_argument(
        "--wheels", default="", metavar="URL", help="the index of a commit's wheels, with {commit} in it"
    )


def run(arguments: argparse.Namespace) -> int:
    nodes, name, load = Nodes(arguments), arguments.service, versions.load_of(arguments)
    own = versions.deployed(nodes, name)
    redactor = report.redacted(own.host, nodes.inventory)[1]
    chosen, subjects = _builds(arguments, nodes, own)
    usual, most = (starts + 1 for starts in bisection_starts(len(chosen.names)))  # with the service's own
    print(
        f"There are {count(len(chosen.names), 'build')}. {name} on {own.host} is down for about {usual} starts, "
        f"and for up to {most} if speeds are close or other faults are in the way.{also_down(own.host_config, name)}"
    )
    if not arguments.yes and not is_confirmed():
        return 1
    status, answer = versions.ask(arguments, own.host, Question(name, load, builds=chosen))
    if not answer:
        return 1
    if not answer.outcome.first_bad:
        found = answer.outcome.judgement
        print(" ".join(filter(None, [f"\n{arguments.bad} showed no fault.", found.detail, found.unknown])))
        print("If it takes a long prompt or many requests, pass --depth or --concurrency.")
        return 1
    if isinstance(kinds.load(own.pins[RUNTIME]), EnvironmentPin) and not chosen.commit_index:
        ends = f"--good {answer.outcome.last_good} --bad {answer.outcome.first_bad}"
        print(f"\nTo find the commit: vllm-fleet bisect {name} -l {own.host} {ends} --commits")
    print("\n" + tracker.render(answer.outcome, chosen.names, subjects, load, own.lock, name, redactor))
    return status


def _builds(arguments: argparse.Namespace, nodes: Nodes, own: Deployed) -> tuple[Builds, dict[str, str]]:
    """With the subject of each commit."""
    pin, ends = own.pins[RUNTIME], [arguments.good, arguments.bad]
    if isinstance(known := kinds.load(pin), EnvironmentPin):
        if known.wanted.source or known.wanted.wheel_file:
            print("It tries vLLM's published wheels, and not your own build.")
            pin = {"wanted": serialize.dump(replace(known.wanted, source=None, wheel_file=None, wheel="vllm"))}
        if arguments.commits or any(map(COMMIT.fullmatch, ends)):
            index = arguments.wheels or builds.commit_index(known)
            if not re.fullmatch(r"\w+://[^{}\s]*\{commit\}[^{}\s]*", index) or has_credentials(index):
                raise FleetError(f"--wheels should be like {builds.WHEELS}/{{commit}}/cpu. A login goes into netrc.")
            subjects = commits(arguments.repo, *ends)
            return Builds(list(subjects), pin["wanted"], index), subjects
        ends = [end.removeprefix("v") for end in ends]
        if any(not re.match("[0-9]", end) for end in ends):
            raise FleetError(
                "--good and --bad should be versions such as 0.35.0, or commits. For a branch, pass --commits."
            )
    elif arguments.commits or not (origin := builds.origin_of(pin)) or origin.kind != "image":
        raise FleetError(
            "An image can be bisected only by the tags of `image` or `build.base`. For commits, give the service a "
            "runtime such as {wheel: vllm}."
        )
    else:
        ends = [end.rpartition(":")[2] for end in ends]
    unresolved = {"wanted": pin["wanted"]}
    listed = nodes.call(own.host, lambda host: host.node.call(builds.between, unresolved, ends[0], ends[1]))
    return Builds(listed, pin["wanted"]), {}


def commits(repo: str, good: str, bad: str) -> dict[str, str]:
    """The subject of each, from the good one to the bad one. Only the first parents have wheels."""
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    with tempfile.TemporaryDirectory() as folder:

        def log(*words: str) -> dict[str, str]:
            lines = commands.run(["git", "-C", folder, "log", "--no-mailmap", "--format=%H %s", *words, "--"], env)
            return {line[:40]: line[41:] for line in lines.split("\n") if line}

        def commit(name: str) -> dict[str, str]:
            try:
                return log("-1", "--end-of-options", ("v" if re.match(r"[0-9]+\.", name) else "") + name + "^{commit}")
            except commands.CommandError:
                raise FleetError(f"{redact(repo)} has no commit, tag or branch {shown(name)}. Check it.") from None

        try:
            commands.run(["git", "clone", "--quiet", "--bare", "--filter=tree:0", "--", repo, folder], env)
        except commands.CommandError as error:
            raise FleetError(redact(f"Cannot list the commits of {repo}: {error}\nName a clone with --repo.")) from None
        first, last = commit(good), commit(bad)
        if not (later := log("--first-parent", "--reverse", f"{min(first)}..{min(last)}")):
            raise FleetError(f"--bad {bad} does not come after --good {good}. Name the older one as good.")
    return first | later
