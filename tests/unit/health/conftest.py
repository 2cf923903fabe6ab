import contextlib
import socket
import threading

import pytest

from tests.standins.vllm.vllm.server import running


@pytest.fixture
def serve():
    """Starts a stand-in that serves the name "chat". Keywords are its variables."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **knobs: stack.enter_context(running("--served-model-name", "chat", *flags, **knobs))


@pytest.fixture
def raw_server():
    """Starts a server that hands its one connection to a function, and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept(behave):
            with contextlib.suppress(OSError), listener.accept()[0] as connection:
                connection.recv(65536)
                behave(connection)

        def start(behave):
            threading.Thread(target=accept, args=(behave,), daemon=True).start()
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield start


@pytest.fixture
def closed_url():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
