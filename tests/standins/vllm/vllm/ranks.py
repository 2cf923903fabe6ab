"""Several nodes: the further ranks take part in each of the engine's steps."""

import os
import signal
import socket
import sys
import time

from .log import log, traceback

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB."
LISTENERS = []


def listen(options):
    """As Gloo does, on one node too. A test that serves on loopback opens nothing else."""
    is_local = options.host.startswith("127.") or os.environ.get("GLOO_SOCKET_IFNAME") == "lo"
    if not is_local and socket.has_dualstack_ipv6():
        LISTENERS.append(socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True))
    else:
        LISTENERS.append(socket.create_server(("127.0.0.1" if is_local else "", 0)))


def gather(options):
    listen(options)
    if options.nnodes == 1:
        return []
    LISTENERS.append(store := socket.create_server(("", options.master_port)))
    return [store.accept()[0] for _ in range(options.nnodes - 1)]


def step(others):
    for rank in others:
        rank.sendall(b".")
        if not rank.recv(1):
            signal.pause()  # as a collective does whose peer has gone


def work(options):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log("Worker", "INFO", "serve.py:226", "Launching vLLM headless multiproc executor")
    listen(options)
    while (head := socket.socket()).connect_ex((options.master_addr, options.master_port)):
        time.sleep(0.1)
    if options.fault == "die":
        log("Worker", "ERROR", "multiproc_executor.py:870", *traceback("v1/worker/gpu_worker.py", OUT_OF_MEMORY))
        sys.exit(1)
    while request := head.recv(1):
        head.sendall(request)
    signal.pause()
