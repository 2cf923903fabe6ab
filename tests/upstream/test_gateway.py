"""The gateway's own program in its published runtime, with real SDKs, on loopback. Stand-ins are its servers."""

import contextlib
import hashlib
import http.client
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.expectation import Expectation
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.verify import is_ready, verify
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import vllm_fleet_routes as routes
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.rendering.launches import GATEWAY_SETTINGS
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.cli.main import main
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.gateway import ROUTER
from uv import find_uv_bin

from tests.rig import machine
from tests.standins.vllm.vllm.server import running
from tests.upstream.test_gateway_routes import KEPT_OUT

SCRIPTS = machine.CHECKOUT / "plugins/module_utils/scripts"
KEY, SERVERS_KEY = "sk-front", "sk-back"
TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
WITH_JSON = [path for path in routes.RELAYED["POST"] if path not in routes.FORMS and "{" not in path]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two replicas of the model "echo", and vLLM's stand-in as "chat" and "ears"."""
    folder, uv = tmp_path_factory.mktemp("gateway"), find_uv_bin()
    port, echoes = free_port(), [free_port(), free_port()]
    index = [f"--default-index={url}" for url in os.environ.get("PIP_INDEX_URL", "").split()]
    for name, packages in {"own": [ROUTER], "others": ["anthropic", "openai", "uvicorn", "websockets"]}.items():
        machine.run(uv, "venv", "--no-project", "--python", sys.executable, folder / name)
        machine.run(uv, "pip", "install", "--python", folder / name, *index, *packages)
    python = folder / "others/bin/python"
    with contextlib.ExitStack() as stack:

        def start(port, key, *words, python=python, **env):
            env = {**os.environ, **GATEWAY_SETTINGS, **env, "FLEET_API_KEYS": json.dumps([key])}
            log = stack.enter_context((folder / f"{port}.log").open("w"))
            process = subprocess.Popen([python, *map(str, words)], cwd=folder, env=env, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            url = f"http://127.0.0.1:{port}"
            machine.wait_until(lambda: process.poll() is not None or is_ready(url), f"{url} did not start.", 300)
            assert process.poll() is None, (folder / f"{port}.log").read_text()
            return url

        replicas = []
        for number in echoes:
            own = {"PYTHONPATH": str(SCRIPTS), "FLEET_HOLD": str(folder / f"{number}.hold")}
            url = start(number, SERVERS_KEY, machine.CHECKOUT / "tests/standins/echo.py", number, "echo", **own)
            replicas.append({"label": f"{number}/echo", "url": url, "names": ["echo"]})
        for name, flags, task in (("chat", TOOLS, ""), ("ears", (), "transcribe")):
            server = running("--served-model-name", name, "--api-key", SERVERS_KEY, *flags, STANDIN_TASK=task)
            url = stack.enter_context(server).url
            replicas.append({"label": f"a/{name}", "url": url, "names": [name], "tools": bool(flags)})
        keys = {replica["label"]: [SERVERS_KEY] for replica in replicas}
        (folder / "routes.json").write_text(json.dumps({"replicas": replicas, "keys": keys}))
        words = (SCRIPTS / "vllm_fleet_gateway.py", "--host", "127.0.0.1", "--port", port)
        url = start(port, KEY, *words, python=folder / "own/bin/python")
        yield SimpleNamespace(folder=folder, python=python, port=port, url=url, echoes=echoes)
    assert "Traceback" not in (folder / f"{port}.log").read_text()


@contextlib.contextmanager
def opened(port, method, path, body=None, headers=(), key=KEY):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", **dict(headers)}
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        with connection.getresponse() as reply:
            yield reply


@pytest.fixture
def ask(fleet):
    def request(method, path, body=None, port=fleet.port, **options):
        with opened(port, method, path, body, **options) as reply:
            return reply.status, json.loads(reply.read())

    return request


def form(model, audio):
    """The file comes first, and holds what looks like a field."""
    file = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n\r\nname="model"\r\n\r\nx' + audio
    return file + b'\r\n--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n%s\r\n--b--\r\n' % model.encode()


@pytest.mark.parametrize("path", [*WITH_JSON, *routes.FORMS])
def test_a_request_arrives_byte_for_byte_and_only_with_the_key(ask, path):
    is_form = path in routes.FORMS
    body = form("echo", bytes(range(256)) * 100_000) if is_form else b'{"model":  "echo", "novel": 1.50}'
    headers = {**(FORM if is_form else {}), "Cookie": "a=b", "x-api-key": "the-clients"}
    status, seen = ask("POST", f"{path}?beta=true", body, headers=headers)
    assert (status, seen["path"], seen["query"]) == (200, path, "beta=true")
    assert seen["sha256"] == hashlib.sha256(body).hexdigest()
    assert not {"cookie", "x-api-key"} & set(seen["headers"])
    assert ask("POST", path, b"{}", key=SERVERS_KEY)[0] == 401


def test_a_browser_may_ask_first_and_learns_nothing_without_the_key(fleet):
    asking = {"Origin": "http://chat.test", "Access-Control-Request-Method": "POST"}
    for path, status in {"/v1/chat/completions": 200, "/v1/responses": 200, "/fleet/replicas": 401}.items():
        with opened(fleet.port, "OPTIONS", path, headers=asking, key="none") as reply:
            assert (reply.status, bool(reply.getheader("Access-Control-Allow-Methods"))) == (status, status == 200)


def test_no_other_route_reaches_a_server(ask):
    others = [*KEPT_OUT.replace("/health ", "").split(), "/key/generate", "/tokenize/../sleep"]
    others += ["/v1/responses/..%2F..%2Fsleep", "/v1/responses/resp_1/input_items", "/v1/responses/{response_id}"]
    for path in others:
        for method in ("GET", "POST"):
            status, said = ask(method, f"{path}?model=echo", {"model": "echo"})
            assert (status, "The gateway supports only" in str(said)) == (404, True), path
    assert ask("DELETE", "/v1/responses/resp_1")[0] == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status", "reason"),
    [
        ("POST", routes.FORMS[0], form("other", b""), FORM, 404, "The gateway has: chat, ears, echo."),
        ("POST", routes.FORMS[0], {"model": "ears"}, {}, 400, "Send multipart/form-data"),
        ("POST", routes.FORMS[0], b"no form", FORM, 400, "not a form"),
        ("POST", routes.FORMS[0], b"", {"Content-Type": "multipart/form-data"}, 400, "not a form"),
        ("POST", routes.FORMS[0], form("chat", b""), FORM, 404, "Not Found"),
        ("POST", "/tokenize", b"\xff", {}, 400, "not JSON"),
        ("POST", "/tokenize", {"model": "chat", "prompt": "Hi"}, {}, 200, "max_model_len"),
        ("POST", "/tokenize", {"prompt": "Hi"}, {}, 400, "names no model"),
        ("POST", "/tokenize", {"model": "chat"}, {}, 400, "The request is not valid"),
        ("GET", "/tokenizer_info", None, {}, 400, "Add ?model=NAME"),
        ("GET", "/tokenizer_info?model=echo", None, {}, 200, "/tokenizer_info"),
        ("GET", "/v1/responses/resp_0", None, {}, 404, "ound"),
    ],
)
def test_a_request_gets_the_servers_answer_or_the_reason(ask, method, path, body, headers, status, reason):
    answered, said = ask(method, path, body, headers=headers)
    assert (answered, reason in str(said)) == (status, True), said


def test_a_stored_response_is_found_on_the_replica_that_has_it(ask, fleet):
    for port in fleet.echoes * 4:
        assert ask("GET", f"/v1/responses/resp_{port}")[1]["port"] == port
        assert ask("POST", f"/v1/responses/resp_{port}/cancel")[1]["port"] == port
        assert (
            ask("POST", "/v1/responses", {"model": "echo", "previous_response_id": f"resp_{port}"})[1]["port"] == port
        )


def test_replicas_share_the_requests_and_one_that_is_being_changed_gets_none(ask, fleet):
    def ports():
        return {ask("POST", "/tokenize", {"model": "echo"})[1]["port"] for _ in range(30)}

    holds = [fleet.folder / f"{port}.hold" for port in fleet.echoes]
    assert ports() == set(fleet.echoes)
    try:
        holds[0].write_text("inf")
        assert ports() == {fleet.echoes[1]}
        holds[1].write_text("inf")
        assert ask("POST", "/tokenize", {"model": "echo"})[0] == 503
    finally:
        for hold in holds:
            hold.unlink(missing_ok=True)
    machine.wait_until(lambda: ports() == set(fleet.echoes), "A replica did not come back.")


def test_a_stream_arrives_as_it_is_written_and_ends_with_its_client(ask, fleet):
    def running_requests():
        return sum(len(ask("GET", "/fleet/requests", port=port, key=SERVERS_KEY)[1]) for port in fleet.echoes)

    with opened(fleet.port, "POST", "/v1/responses", {"model": "echo", "echo": "waits"}) as reply:
        assert (reply.getheader("Content-Type"), reply.readline()) == ("text/event-stream", b"data: first\n")
        assert running_requests()
    machine.wait_until(lambda: not running_requests(), "The server goes on without a client.", 20)


def test_a_stream_that_breaks_off_does_not_pass_for_whole(fleet):
    body = {"model": "echo", "echo": "breaks"}
    with opened(fleet.port, "POST", "/v1/responses", body) as reply, pytest.raises(http.client.IncompleteRead):
        reply.read()


WEBSOCKET = """
import sys, time
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

def open_at(path, key="sk-front"):
    return connect(sys.argv[1] + path, additional_headers={"Authorization": f"Bearer {key}"}, proxy=None)

with open_at("/v1/realtime?model=echo") as socket:
    for message in ("text", b"bytes", "bye"):
        socket.send(message)
        try:
            print(socket.recv())
        except ConnectionClosed as closed:
            print(closed.rcvd.code)
        time.sleep(4 * (message == "text"))  # longer than the gateway waits for a server's health
paths = ("/v1/realtime", "/v1/realtime?model=a", "/v1/responses", "/v1/realtime?model=echo&absent")
for words in (*zip(paths), ["/v1/realtime?model=echo", "sk-back"]):
    try:
        open_at(*words)
    except InvalidStatus as error:
        print(error.response.status_code)
"""


def test_realtime_is_a_websocket_to_the_model_in_its_url(fleet):
    said = machine.run(fleet.python, "-c", WEBSOCKET, f"ws://127.0.0.1:{fleet.port}")
    assert said.split() == ["text", "b'bytes'", "1001", "400", "404", "404", "404", "401"]


SDKS = """
import os, anthropic, openai

question, ours = [{"role": "user", "content": "What is the capital of France?"}], openai.OpenAI()
pieces = ours.chat.completions.create(model="chat", messages=question, stream=True)
print("".join(piece.choices[0].delta.content or "" for piece in pieces))
print(ours.audio.transcriptions.create(model="ears", file=("a.wav", b"RIFF")).text)
theirs = anthropic.Anthropic()
print(os.environ["ANTHROPIC_MODEL"], theirs.messages.create(model="echo", messages=question, max_tokens=50).path)
print(theirs.messages.count_tokens(model="echo", messages=question).path)
"""


def test_the_sdks_work_with_the_settings_that_clients_prints(fleet, capsys):
    chat = {"model": "org/m", "runtime": {"wheel": "vllm"}, "args": {"served-model-name": "chat"}}
    gateway = {"api_key": KEY, "host": "127.0.0.1", "port": fleet.port}
    host = {"ansible_connection": "local", "vllm_services": {"chat": chat}, "vllm_gateway": gateway}
    (source := fleet.folder / "hosts.yml").write_text(json.dumps({"all": {"hosts": {"a": host}}}))
    for client in ("openai", "anthropic"):
        assert main(["clients", "-i", str(source), "--only", client]) == 0
    script, env = capsys.readouterr().out + 'exec "$0" -c "$1"', {"VLLM_FLEET_KEY": KEY, "ANTHROPIC_API_KEY": "other"}
    chatted, heard, answered, counted = machine.run("/bin/sh", "-c", script, fleet.python, SDKS, env=env).splitlines()
    assert ("Paris" in chatted, answered) == (True, "chat /v1/messages")
    assert (heard, counted) == (" 1, 2, 3, 4, 5.", "/v1/messages/count_tokens")


def test_a_new_gateway_is_checked_with_a_speech_model_too(fleet):
    report = verify(fleet.url, Expectation(gateway=True, request_timeout=60), KEY)
    found = {(check.detail.partition(":")[0], check.name): check.status for check in report.checks}
    assert {status for (model, _), status in found.items() if model != "echo"} == {"passed"}, report
    assert {("ears", "transcription"), ("chat", "tools"), ("chat", "streaming")} <= set(found)
