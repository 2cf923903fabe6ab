"""Which of a test host's ports another test host can connect to."""

import json
import shlex

SSH = 22
CONNECT = """
import concurrent.futures, json, socket, sys
address, source, ports = json.loads(sys.argv[1])
def connects(port):
    try:
        socket.create_connection((address, port), 3, (source, 0) if source else None).close()
    except OSError:
        return False
    return True
with concurrent.futures.ThreadPoolExecutor(64) as pool:
    print(json.dumps([port for port, is_open in zip(ports, pool.map(connects, ports)) if is_open]))
"""


def listening(host, service=""):
    """The TCP ports on more than loopback: all, or those of one service's unit or container."""
    of = f"vllm-fleet-{service}"
    container = host.run(f"docker inspect -f '{{{{.Id}}}}' {of}", check=False).stdout.strip() if service else ""
    found = set()
    for line in host.run("ss --listening --tcp --numeric --no-header --cgroup").stdout.splitlines():
        address, _, port = line.split()[3].rpartition(":")
        is_local = address.startswith(("127.", "[::1]", "[::ffff:127."))
        if not is_local and (not service or (container or f"{of}.service") in line):
            found.add(int(port))
    return found


def reached(caller, host, address="", source=""):
    """Of those that listen."""
    arguments = json.dumps([address or host.address, source, sorted(listening(host))])
    return set(json.loads(caller.run(shlex.join(["python3", "-c", CONNECT, arguments])).stdout))
