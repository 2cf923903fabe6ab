"""The real gateway and a real Prometheus, on two hosts. The stand-in takes vLLM's place, but for the last test."""

import collections
import json
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health import tools

from tests.rig import machine, real_vllm, standin, views

alert_cases, clients = (
    SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name(name))))
    for name in ("alert_cases.py", "gateway_clients.py")
)
TLS = {"certificate": "/etc/gateway/certificate.pem", "key": "/etc/gateway/key.pem"}
GATEWAY = {"api_key": clients.KEY, "tls": TLS}
KEYS = (clients.KEY, "sk-replica-one", "sk-replica-two", "sk-embedder")


@pytest.fixture(scope="module")
def hosts(scenario, own_fleet, hub, mounts):
    """The first has the gateway, and an embedder on loopback."""
    hub.add("acme/embedder", standin.model(seed=1, standin_task="embed"))
    options = {"fleet": own_fleet, "hub": hub, "mounts": mounts}
    first, second = (
        scenario.add_host("front", has="tools", **options),
        scenario.add_host("back", has="docker", **options),
    )
    first.run(
        f"mkdir /etc/gateway && openssl req -x509 -newkey rsa:2048 -nodes -keyout {TLS['key']} "
        f"-out {TLS['certificate']} -subj /CN=gateway -addext subjectAltName=IP:{first.address}"
    )
    first.run(f"chmod 644 {TLS['key']}")  # the gateway's account does not exist yet
    own_fleet.set(first, vllm_gateway=GATEWAY)
    return first, second


@pytest.fixture(scope="module")
def describe(own_fleet, hosts, standin_runtime):
    def write(flags=None, second_runtime=standin_runtime, **env):
        common = {"runtime": standin_runtime, "speed": {"baseline": False}}
        args = {"host": "0.0.0.0", "served-model-name": "chat", "enable-auto-tool-choice": True, **(flags or {})}
        chat = {**common, "model": "acme/small", "args": {**args, "tool-call-parser": "hermes"}}
        chat["env"] = {"STANDIN_TOKENS_PER_SECOND": 20, "STANDIN_START_SECONDS": 2, **env}
        embedder = {**common, "model": "acme/embedder", "args": {"port": 8001}, "api_key": KEYS[3]}
        own_fleet.set(hosts[0], vllm_services={"chat": {**chat, "api_key": KEYS[1]}, "embedder": embedder})
        own_fleet.set(hosts[1], vllm_services={"chat": {**chat, "api_key": KEYS[2], "runtime": second_runtime}})

    return write


@pytest.fixture(scope="module")
def first_run(own_fleet, describe):
    describe()
    return own_fleet.run("site", "-vvv", "--diff")


@pytest.fixture(scope="module")
def gateway(hosts, first_run):
    return clients.Gateway(hosts[0].address, hosts[0].run(f"cat {TLS['certificate']}").stdout)


def faults(outcomes):
    return [outcome for outcome in outcomes if outcome[2]]


def test_one_address_and_one_key_reach_every_model(own_fleet, hosts, first_run, gateway):
    assert {card["id"] for card in json.loads(gateway.ask("/v1/models")[1])["data"]} == {"chat", "acme/embedder"}
    assert len(json.loads(gateway.ask("/v1/embeddings", {"model": "acme/embedder", "input": "Hi"})[1])["data"]) == 1
    assert [gateway.ask("/v1/models", key=key)[0] for key in (*KEYS, "")] == [200, 401, 401, 401, 401]
    assert f"OPENAI_BASE_URL=https://{gateway.address}:4000/v1" in first_run
    assert own_fleet.lock(hosts[0])["pins"]["gateway"]["runtime"]["packages"]["aiohttp"]["sha256"]
    readable = f"su nobody -s /bin/sh -c 'grep -rsh sk- /etc/systemd/system {views.HOME}/services {views.HOME}/caches'"
    shown = hosts[0].run(f"{readable}; ps axww; journalctl", check=False).stdout
    shown += first_run.output + own_fleet.lock_path(hosts[0]).read_text()
    assert [key for key in KEYS if key in shown] == []


def test_it_relays_a_route_for_clients_and_none_that_controls_a_server(gateway):
    status, text, _ = gateway.ask("/tokenize", {"model": "chat", "prompt": "Hi"})
    assert (status, "max_model_len" in text) == (200, True)
    status, text, _ = gateway.ask("/sleep", {"model": "chat"})
    assert (status, "The gateway supports only" in text) == (404, True)


def test_tools_and_vllms_own_parameters_arrive_unchanged(gateway):
    schema = {"type": "object", "properties": {"strict": {"type": "boolean"}}, "additionalProperties": False}
    sent = {"tools": [{"type": "function", "function": {"name": "lint", "strict": True, "parameters": schema}}]}
    sent |= {"top_k": 20, "min_p": 0.1, "chat_template_kwargs": {"enable_thinking": False}}
    message = json.loads(gateway.chat(standin_echo=True, **sent)[1])["choices"][0]["message"]
    assert {key: json.loads(message["content"]).get(key) for key in sent} == sent
    assert message["tool_calls"][0]["function"]["name"] == "lint"


def test_a_rolling_change_fails_no_request(own_fleet, hosts, describe, gateway):
    def pids():
        return [views.main_pid(hosts[0], "gateway"), *(views.main_pid(host, "chat") for host in hosts)]

    before = pids()
    describe({"max-model-len": 2048})
    with gateway.traffic() as outcomes:
        own_fleet.run("site")
    assert faults(outcomes) == []
    assert [old == new for old, new in zip(before, pids(), strict=True)] == [True, False, False]
    counts = collections.Counter(outcome[:2] for outcome in outcomes)
    print(counts)
    assert set(counts) == {(kind, f"{host.name}/chat") for kind in ("short", "stream") for host in hosts}
    assert own_fleet.run("site").changed == 0


@pytest.mark.slow
def test_a_candidate_that_fails_its_checks_answers_no_client(own_fleet, hosts, describe, gateway):
    describe({"max-model-len": 2048}, STANDIN_FAULT="garbage")
    with gateway.traffic() as outcomes:
        run = own_fleet.run("site", hosts[1], fails=True, vllm_keep_failed=True)
        seen = len(outcomes)
        machine.wait_until(lambda: len(outcomes) > seen + 15, "The clients got no answers.")
    assert "failed its checks" in run
    assert "!!!!" in views.complete(hosts[1], 8000, KEYS[2]), "it is there for whoever asks it directly"
    assert faults(outcomes) == []
    describe({"max-model-len": 2048})


@pytest.fixture
def edit(own_fleet, hosts, describe):
    """Gives a host's replica another name and other settings. None removes it."""
    describe({"max-model-len": 2048})
    original = {host.name: own_fleet.get(host, "vllm_services") for host in hosts}

    def change(host, name="chat", port=8000, **settings):
        others = dict(original[host.name])
        chat = others.pop("chat")
        chat = {**chat, "args": {**chat["args"], "port": port}, **settings}
        own_fleet.set(host, vllm_services={**others, **({name: chat} if name else {})})

    return change


def routes(host):
    table = json.loads(host.run(f"cat $(ls -t {views.HOME}/services/gateway/*/routes.json | head -1)").stdout)
    live = {(item["label"], int(item["url"].rpartition(":")[2])) for item in table["replicas"] if "state" not in item}
    return live, {key for label, _ in live for key in table["keys"][label]}


@pytest.mark.slow
def test_replicas_are_renamed_moved_rekeyed_and_removed_without_a_failed_request(own_fleet, hosts, edit, gateway):
    front, back = hosts
    pid, embedder = views.main_pid(front, "gateway"), (f"{front.name}/embedder", 8001)

    def under_load(title, *words, playbook="site", **extra):
        with gateway.traffic() as outcomes:
            own_fleet.run(playbook, *words, **extra)
        print(f"{title}: {len(faults(outcomes))} of {len(outcomes)} failed")
        assert (faults(outcomes), {kind for kind, _, _ in outcomes}) == ([], {"short", "stream"})

    own_fleet.set(front, vllm_gateway={**GATEWAY, "api_key": [clients.KEY, "sk-second-client"]})
    edit(front, port=8010, api_key="sk-new-one")
    edit(back, "talk", 8010, api_key="sk-new-two")
    under_load("both moved and re-keyed, one renamed, and a new key for clients")
    assert gateway.ask("/v1/models", key="sk-second-client")[0] == 200
    moved = {embedder, (f"{front.name}/chat", 8010), (f"{back.name}/talk", 8010)}
    assert routes(front) == (moved, {KEYS[3], "sk-new-one", "sk-new-two"})

    own_fleet.set(front, vllm_gateway=GATEWAY)
    edit(front, None)
    under_load("one removed", front)
    assert gateway.ask("/v1/models", key="sk-second-client")[0] == 401

    edit(back, "talk", 8020, api_key="sk-new-three", env={"STANDIN_FAULT": "garbage"})
    assert "Restored and verified talk" in own_fleet.run("site", back, fails=True)
    assert clients.short(gateway) == (f"{back.name}/talk", ""), "after a failed move of the last replica"
    own_fleet.run("rollback", back)
    assert clients.short(gateway) == (f"{back.name}/chat", ""), "after a rollback without the gateway's host"

    edit(back, None)
    edit(front)
    under_load("moved to another host", vllm_prefer="lock")  # with its first key again
    assert routes(front) == ({embedder, (f"{front.name}/chat", 8000)}, {KEYS[3], KEYS[1]})
    assert views.main_pid(front, "gateway") == pid
    assert own_fleet.run("site").changed == 0


@pytest.mark.slow
def test_a_stopped_model_answers_503_and_a_restart_of_the_gateway_cuts_no_answer(own_fleet, hosts, edit, gateway):
    front, back = hosts
    services = own_fleet.get(front, "vllm_services")
    own_fleet.set(back, vllm_services={})
    own_fleet.set(front, vllm_services={name: {**item, "state": "stopped"} for name, item in services.items()})
    own_fleet.run("site")
    status, text, _ = gateway.chat()
    assert (status, f"{front.name}/chat is stopped" in text) == (503, True)
    assert json.loads(gateway.ask("/v1/models")[1])["data"] == []

    edit(front)
    edit(back)
    own_fleet.run("site", vllm_prefer="lock")  # with the first keys again
    pid = views.main_pid(front, "gateway")
    with ThreadPoolExecutor() as pool:
        restart = own_fleet.launch("site", front, vllm_update="gateway", vllm_restart="gateway")
        answers, closed = [], f"test -e {views.HOME}/guard/.holds/gateway@*.closed"
        while restart.poll() is None and front.run(closed, check=False).rc:
            answers.append(pool.submit(gateway.chat, clients.ESSAY, stream=True, max_tokens=clients.STREAMED))
            machine.wait_until(lambda: len(answers) < 2 or answers[-2].done(), "An answer does not end.")
        output = restart.communicate()[0]
    assert (restart.returncode, views.main_pid(front, "gateway") != pid) == (0, True), output
    accepted = [answer for answer in answers if not isinstance(answer.exception(), ConnectionRefusedError)]
    for status, text, _ in (answer.result() for answer in accepted):
        assert len(clients.deltas(text)) >= clients.STREAMED if status == 200 else "is being changed" in text


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ({"model": "other"}, 404, "The model other does not exist. The gateway has: acme/embedder, chat."),
        ({}, 400, "The request names no model."),
        ({"model": "chat", "max_tokens": 9999}, 400, "maximum context length"),
    ],
)
def test_a_rejected_request_is_told_why(gateway, body, status, reason):
    answered, text, _ = gateway.ask("/v1/chat/completions", {"messages": clients.QUESTION, **body})
    assert (answered, reason in json.loads(text)["error"]["message"]) == (status, True), text


@pytest.mark.parametrize(("key", "status"), [(clients.KEY, 200), ("sk-wrong", 401)])
def test_it_takes_the_key_where_anthropics_clients_put_it(gateway, key, status):
    body = {"model": "chat", "messages": clients.QUESTION}
    assert gateway.ask("/v1/chat/completions", body, key, "x-api-key")[0] == status


@pytest.mark.slow
def test_prometheus_scrapes_the_targets_and_promtool_passes_the_rules(own_fleet, hosts, gateway, scratch):
    host = hosts[0]
    host.install("prometheus", "prometheus-node-exporter")
    written, folder = scratch / "monitoring", "/etc/prometheus/vllm-fleet"  # its unit has a /tmp of its own
    settings = own_fleet.cli("monitoring", written, "--on", host.name)
    host.put(settings.replace(str(written), folder), "/etc/prometheus/prometheus.yml")
    host.put(written, folder)
    host.put(json.dumps(alert_cases.as_tests(f"{folder}/rules.yml")), "/srv/cases.yml")
    host.run("systemctl restart prometheus prometheus-node-exporter")
    assert "8 rules found" in host.run("promtool check config /etc/prometheus/prometheus.yml").stdout
    assert "SUCCESS" in host.run("promtool test rules /srv/cases.yml").stdout

    def values(query):
        status, reply = views.request(host, 9090, f"/api/v1/query?query={quote(query)}")
        found = reply["data"]["result"] if status == 200 else []
        return {(item["metric"]["host"], item["metric"].get("service")): item["value"][1] for item in found}

    machine.wait_until(lambda: len(values("up")) == 6, "Prometheus has not asked all targets.")
    front, back = (host.name for host in hosts)
    servers = {(front, "chat"), (front, "embedder"), (back, "chat")}
    assert values("up") == {**dict.fromkeys([*servers, (front, "gateway"), (front, None)], "1"), (back, None): "0"}
    assert set(values("vllm:num_requests_running")) == servers
    assert set(values("node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes")) == {(front, None)}
    rules = views.request(host, 9090, "/api/v1/rules")[1]["data"]["groups"][0]["rules"]
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []


@pytest.mark.slow
def test_a_replica_in_a_container_is_drained_and_held_too(own_fleet, scenario, hosts, describe, gateway, scratch):
    standin.push(scenario.registry, "standin:1", scratch)
    image = {"image": f"{scenario.registry.address}/standin:1"}
    with gateway.traffic() as outcomes:
        describe({"max-model-len": 2048}, image)
        own_fleet.run("site", hosts[1])
        describe({"max-model-len": 2048}, image, STANDIN_FAULT="garbage", STANDIN_REPLY_SECONDS=1)
        assert "Restored and verified chat" in own_fleet.run("site", hosts[1], fails=True)
    describe({"max-model-len": 2048}, image)
    assert faults(outcomes) == []
    assert f"{hosts[1].name}/chat" in {replica for _, replica, _ in outcomes}


@pytest.mark.slow
def test_a_host_that_vanishes_is_avoided(hosts, gateway):
    label = f'{{replica="{hosts[1].name}/chat"}}'
    hosts[1].container.pause()
    try:
        machine.wait_until(lambda: f"{label} 0" in gateway.ask("/metrics")[1], "The gateway has not noticed.")
        assert {clients.short(gateway) for _ in range(12)} == {(f"{hosts[0].name}/chat", "")}
    finally:
        hosts[1].container.unpause()
    machine.wait_until(lambda: f"{label} 1" in gateway.ask("/metrics")[1], "The gateway does not take it back.")


@pytest.mark.slow
def test_both_ip_families_reach_it_and_it_reaches_a_service_with_tls_until_a_rollback(own_fleet, hosts, gateway):
    host, services = hosts[0], own_fleet.get(hosts[0], "vllm_services")
    services["chat"]["args"] |= {"ssl-certfile": TLS["certificate"], "ssl-keyfile": TLS["key"]}
    alone = {**GATEWAY, "host": "::", "exclude": [hosts[1].name], "env": {"SSL_CERT_FILE": TLS["certificate"]}}
    own_fleet.run("site", host, vllm_services=services, vllm_gateway=alone)
    assert clients.short(gateway) == (f"{host.name}/chat", "")
    assert "The gateway's settings went back" in own_fleet.run("rollback", host)
    assert clients.short(gateway)[1] == ""


@pytest.mark.slow
def test_a_bad_gateway_is_rolled_back_and_the_good_one_returns_at_boot(own_fleet, hosts, gateway):
    host, lock = hosts[0], own_fleet.lock_path(hosts[0]).read_text()
    missing = {**GATEWAY, "tls": {**TLS, "key": "/etc/gateway/none.pem"}}
    assert "this node has no /etc/gateway/none.pem" in own_fleet.run("site", host, fails=True, vllm_gateway=missing)
    swapped = {**GATEWAY, "tls": {**TLS, "key": TLS["certificate"]}}
    assert "Restored and verified gateway" in own_fleet.run("site", host, fails=True, vllm_gateway=swapped)
    assert own_fleet.lock_path(host).read_text() == lock
    host.power_cut()
    views.await_serving(host, 8001)
    machine.wait_until(lambda: host.run("ss -Hltn sport = 4000").stdout, "The gateway is not back.", seconds=300)
    assert clients.short(gateway)[1] == ""


@pytest.mark.slow
def test_the_other_playbooks_and_commands_know_the_gateway(own_fleet, hosts, gateway, scratch):
    host = hosts[0]
    assert f"gateway https://{host.address}:4000/v1" in own_fleet.run("status", host)
    assert "/v1/chat/completions" in own_fleet.run("logs", host, vllm_logs_service="gateway")
    for playbook in ("drift", "doctor", "selftest"):
        own_fleet.run(playbook, host)
    own_fleet.run("prune", host, vllm_allow_delete=True)
    assert "Service: embedder" in own_fleet.cli("report", "--markdown", host.name)
    own_fleet.cli("report", "-o", scratch / "report.html")
    assert "aiohttp" in (scratch / "report.html").read_text()
    own_fleet.cli("check", "--offline")
    assert clients.short(gateway)[1] == ""


@pytest.mark.slow
def test_real_vllm_streams_and_calls_tools_through_it_and_has_each_metric(
    own_fleet, hosts, gateway, real_runtime, scratch
):
    host = hosts[1]
    args = {"host": "0.0.0.0", "port": 8002, "served-model-name": "real", "max-model-len": 2048, "dtype": "float32"}
    args |= {"enforce-eager": True, "enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
    real = {
        "runtime": real_runtime,
        "model": real_vllm.MODEL,
        "args": args,
        "api_key": KEYS[1],
        "speed": {"baseline": False},
    }
    own_fleet.set(host, vllm_services={"real": real})
    own_fleet.run("site")
    gateway = clients.Gateway(gateway.address, gateway.certificate, "real")

    text = gateway.chat(stream=True, max_tokens=20, temperature=0)[1]
    pieces = [delta["content"] for delta in clients.deltas(text) if delta.get("content")]
    assert (len(pieces) > 3, "Paris" in "".join(pieces)) == (True, True)
    text = gateway.chat([{"role": "user", "content": tools.QUESTIONS[0]}], stream=True, temperature=0, **tools.OFFER)[1]
    call = [part["function"] for delta in clients.deltas(text) for part in delta.get("tool_calls") or []]
    assert call[0]["name"] == tools.NAME
    assert json.loads("".join(part.get("arguments") or "" for part in call)) == {"city": "Paris"}
    for path, body in (
        ("/v1/responses", {"input": clients.QUESTION, "max_output_tokens": 20}),
        ("/v1/messages", {"messages": clients.QUESTION, "max_tokens": 20}),
    ):
        assert "Paris" in gateway.ask(path, {"model": "real", "temperature": 0, **body})[1]
    status, text, _ = gateway.ask("/v1/messages?beta=true", clients.OF_AN_AGENT)
    assert (status, "message_stop" in text) == (200, True), text

    own_fleet.cli("monitoring", scratch / "rules", "--on", host.name)
    used = set(re.findall(r"vllm:\w+", (scratch / "rules/rules.yml").read_text()))
    metrics = views.request(host, 8002, "/metrics")[1]
    assert len(used) > 5
    assert used <= set(re.findall(r"(?m)^vllm:\w+", metrics))
    assert 'sleep_state="awake"} 1.0' in metrics
    assert "from=gateway" not in host.run("journalctl -u vllm-fleet-real").stdout

    with ThreadPoolExecutor() as pool:
        essay = pool.submit(gateway.chat, stream=True, max_tokens=100, min_tokens=100)
        machine.wait_until(lambda: views.request(host, 8002, "/fleet/requests", key=KEYS[1])[1], "Idle.")
        host.run(f"echo inf >{views.HOME}/guard/.holds/real@$(ls {views.HOME}/services/real)")
        assert gateway.chat(max_tokens=1)[0] == 503
        assert len(clients.deltas(essay.result()[1])) > 50, "what had begun goes on"
