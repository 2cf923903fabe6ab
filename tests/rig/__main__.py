"""Start and remove test hosts by hand."""

import argparse
import json
import sys

from tests.rig import hosts, real_vllm
from tests.rig.machine import RigError
from tests.rig.scenario import Scenario


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rig", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    up = commands.add_parser("up", help="start a bare host and print its inventory variables")
    up.add_argument("name")
    up.add_argument("--suite", choices=["bookworm", "trixie"], default="bookworm")
    up.add_argument("--user", choices=["root", hosts.USER], default="root")
    commands.add_parser("down", help="remove hosts").add_argument("names", nargs="+", metavar="name")
    commands.add_parser("list", help="name the hosts that exist")
    commands.add_parser("vllm", help="build real vLLM by way of `make demo`, unless it is cached")
    for name in ("create", "destroy"):
        commands.add_parser(name, help=f"{name} a Molecule scenario's hosts").add_argument("scenario")
    args = parser.parse_args()

    if args.command == "up":
        variables = hosts.start(args.name, args.suite).ansible_vars(args.user)
        print(json.dumps({**variables, "vllm_environment": hosts.node_environment()}, indent=2))
    elif args.command == "down":
        hosts.remove(*args.names)
    elif args.command == "vllm":
        print(real_vllm.get().wheel.parent)
    elif args.command in ("create", "destroy"):
        getattr(Scenario(args.scenario), args.command)()
    else:
        print(*hosts.names(), sep="\n")


try:
    main()
except RigError as error:
    sys.exit(str(error))
