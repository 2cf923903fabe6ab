"""What goes wrong around a server. The stand-in takes vLLM's place; the host, systemd and the downloads are real."""

import copy
import hashlib
import json
import re
import threading

import pytest

from tests.rig import hosts, machine, standin, views
from tests.rig.fleet import Verbatim

SECRETS = {"key": "sk-front-5d1e", "token": "hf_gated83c1", "env": "wandb-77aa", "proxy": "proxy-pass-31b0"}
ODD_TEXT = "100% $HOME ${X} %h \"q\" 'r' \\n \\\n# ; {{ 7*7 }}\tü"
SMALL_DISK = "/mnt/small"


@pytest.fixture(scope="module")
def host(scenario, own_fleet, hub):
    hub.add("acme/gated", standin.model(1))
    hub.set(gated={"acme/gated": SECRETS["token"]})
    host = scenario.add_host("faults", "trixie", user=hosts.USER, fleet=own_fleet, hub=hub, tmpfs={SMALL_DISK: "64m"})
    host.run("echo 'Defaults umask=0077' >/etc/sudoers.d/umask")
    proxy = {"FTP_PROXY": f"http://me:{SECRETS['proxy']}@127.0.0.1:9"}
    own_fleet.set(
        host, vllm_hf_token=SECRETS["token"], vllm_environment={**own_fleet.get(host, "vllm_environment"), **proxy}
    )
    return host


@pytest.fixture
def services(standin_runtime):
    return {
        "front": {
            "runtime": standin_runtime,
            "model": "acme/gated",
            "api_key": SECRETS["key"],
            "env": {"WANDB_API_KEY": SECRETS["env"], "ODD": Verbatim(ODD_TEXT)},
            "args": {"port": 8000, "response-role": Verbatim(ODD_TEXT)},
        },
        "back": {"runtime": standin_runtime, "model": "acme/small", "args": {"port": 8001}},
    }


@pytest.fixture
def converge(own_fleet, host, services):
    def run(*words, **options):
        own_fleet.set(host, vllm_services=copy.deepcopy(services))
        return own_fleet.run("site", *words, **options)

    return run


def pids(host):
    return {name: views.main_pid(host, name) for name in ("front", "back")}


def one_error(run):
    assert run.output.count("fatal: ") == 1, run
    return run


def test_a_first_install_shows_no_secret_anywhere(scenario, own_fleet, host, converge):
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.3):
            seen.append(host.run("ps -eww -o args").stdout)

    threading.Thread(target=watch, daemon=True).start()
    try:
        run = converge("-vvv", "--diff")
    finally:
        done.set()
    assert any("vllm serve" in listing for listing in seen)
    places = {
        "output": run.output,
        "ps": "".join(seen),
        "units": host.run("cat /etc/systemd/system/vllm-fleet-*").stdout,
        "lock": own_fleet.lock_path(host).read_text(),
        "journals": host.run(f"journalctl -o export | tr -cd '[:print:]'; cat {views.HOME}/journal.json").stdout,
        "render": own_fleet.cli("render", host.name),
    }
    secrets = [*SECRETS.values(), scenario.registry.password, hosts.SUDO_PASSWORD]
    assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []
    holders = host.run(
        f"grep -rlF {' '.join(f'-e {secret}' for secret in secrets)} {views.HOME} | xargs stat -c '%a %n'"
    )
    assert [(line[:3], line.rpartition("/")[2]) for line in holders.stdout.splitlines()] == [("600", "secrets.json")]


def test_text_reaches_the_server_as_it_was_written(host):
    server = host.run(f"pgrep -P {views.main_pid(host, 'front')}").stdout.strip()
    assert ODD_TEXT in host.run(f"cat /proc/{server}/cmdline").stdout.split("\0")
    variables = host.run(f"cat /proc/{server}/environ", user="vllm-fleet").stdout.split("\0")
    assert {f"ODD={ODD_TEXT}", f"WANDB_API_KEY={SECRETS['env']}", "HF_HUB_OFFLINE=1", "VLLM_NO_USAGE_STATS=1"} <= set(
        variables
    )


def test_one_changed_flag_restarts_one_service(host, services, converge):
    before = pids(host)
    services["back"]["args"]["max-model-len"] = 1024
    assert "restart back, because its settings changed" in converge("--check")
    assert pids(host) == before
    converge()
    assert views.served(host, 8001)["max_model_len"] == 1024
    assert pids(host)["front"] == before["front"]
    assert pids(host)["back"] != before["back"]


def test_a_model_that_cannot_start_leaves_the_first_serving(own_fleet, host, hub, services, converge):
    hub.add("acme/huge", standin.model(2, standin_fault="die"))
    lock = own_fleet.lock_path(host).read_bytes()
    services["big"] = {**services.pop("back"), "model": "acme/huge"}
    run = one_error(converge(fails=True))
    assert "big died while starting" in run
    assert "[cuda-out-of-memory]" in run
    assert "out of memory" in run
    assert "back at http://127.0.0.1:8001" in run
    assert views.served(host, 8001)["id"] == "acme/small"
    assert own_fleet.lock_path(host).read_bytes() == lock
    assert host.run("ls /etc/systemd/system /run/systemd/system.control | grep big", check=False).rc == 1


@pytest.mark.slow
def test_a_wrong_tool_parser_leaves_the_first_serving(host, services, converge):
    services["back"]["env"] = {"STANDIN_TOOLS": "raw"}
    services["back"]["args"].update({"enable-auto-tool-choice": True, "tool-call-parser": "pythonic"})
    assert "tool-call-parser" in one_error(converge(fails=True))
    assert views.served(host, 8001)
    assert "pythonic" not in host.run(f"cat /proc/{views.main_pid(host, 'back')}/cmdline").stdout


@pytest.mark.slow
def test_a_stalled_start_fails_and_can_be_kept_for_inspection(host, services, converge):
    services["back"].update(env={"STANDIN_FAULT": "stall"}, health={"stall_timeout": 3})
    assert "back stalled" in one_error(converge(fails=True, vllm_keep_failed=True))
    assert views.main_pid(host, "back")
    assert views.served(host, 8001) is None


@pytest.mark.slow
def test_a_restart_brings_back_the_verified_services_one_after_another(host):
    host.reboot()
    views.await_serving(host, 8000)
    views.await_serving(host, 8001)
    assert views.served(host, 8001)["max_model_len"] == 1024
    assert "waiting for another server" in host.run("journalctl -b -o cat").stdout


@pytest.mark.slow
def test_corrupt_and_truncated_weights_are_repaired(own_fleet, host, converge):
    models = own_fleet.lock(host)["pins"]
    front, back = (models[name]["final"]["argv"][0] + "/model.safetensors" for name in ("front", "back"))
    before = host.run(f"sha256sum {front} {back}").stdout
    host.run(
        f"cp -p {front} /tmp/stamp; printf X | dd of={front} bs=1 seek=5000 conv=notrunc; touch -r /tmp/stamp {front}"
    )
    host.run(f"truncate -s 50000 {back}")
    assert "restart front, because its files were repaired (model.safetensors)" in converge()
    assert host.run(f"sha256sum {front} {back}").stdout == before


@pytest.mark.slow
def test_a_killed_download_goes_on_where_it_stopped(own_fleet, host, hub, services, converge):
    hub.add("acme/large", standin.model(3, size=20_000_000))
    hub.set(stall_after=8_000_000)
    services["back"]["model"] = "acme/large"
    own_fleet.set(host, vllm_services=services)
    play = own_fleet.launch("site")
    assert any("acme/large: downloading" in line and " of 20 MB at " in line for line in play.stdout)
    host.run("systemctl kill -s KILL 'run-*.scope'")
    assert "The job was killed" in play.communicate()[0]
    hub.set(stall_after=None)
    hub.forget_requests()
    converge()
    assert views.served(host, 8001)["id"] == "acme/large"
    weights = hashlib.sha256((hub.root / "acme/large/model.safetensors").read_bytes()).hexdigest()
    assert host.run(f"sha256sum {views.HOME}/models/acme/large/*/model.safetensors").stdout.split()[0] == weights
    starts = {request["range"].split("=")[1].split("-")[0] for request in hub.requests if request["range"]}
    assert max(map(int, starts)) > 4_000_000


@pytest.mark.slow
def test_weights_in_the_users_cache_are_adopted(host, hub, services, converge):
    hub.add("acme/cached", standin.model(4))
    host.run(
        f"HF_ENDPOINT={hub.url} {views.HOME}/tools/current/bin/hf download acme/cached",
        user=hosts.USER,
        env={"HOME": f"/home/{hosts.USER}"},
    )
    hub.forget_requests()
    services["back"]["model"] = "acme/cached"
    converge()
    assert [request for request in hub.requests if "safetensors" in request["path"]] == []


@pytest.mark.slow
def test_a_full_disk_is_one_clear_error(own_fleet, host, hub, services, converge):
    hub.add("acme/too-large", standin.model(5, size=70_000_000))
    before = pids(host)
    services["back"]["model"] = "acme/too-large"
    del services["front"]
    run = one_error(converge(fails=True, vllm_model_dir=SMALL_DISK))
    assert "Not enough disk space" in run
    assert "point vllm_model_dir at a larger disk" in run
    assert pids(host) == before


@pytest.mark.slow
@pytest.mark.parametrize("model", ["acme/absent", "/srv/absent"])
def test_a_missing_model_is_one_clear_error(host, services, converge, model):
    before = pids(host)
    services["back"]["model"] = model
    assert f"{host.name}: Model {model}:" in one_error(converge(fails=True))
    assert pids(host) == before


@pytest.mark.slow
def test_a_users_own_unit_comes_back_after_a_failure_and_is_disabled_after_a_success(host, services, converge):
    def own(words):
        return host.run(f"XDG_RUNTIME_DIR=/run/user/{uid} systemctl --user {words}", user=hosts.USER).stdout

    uid = host.run(f"id -u {hosts.USER}").stdout.strip()
    # The host has no pam_systemd, which would set it.
    host.put("[Service]\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i\n", "/etc/systemd/system/user@.service.d/rig.conf")
    unit = "[Service]\nExecStart=python3 -m http.server 8003\nRestart=always\n[Install]\nWantedBy=default.target\n"
    host.put(unit, "/etc/systemd/user/mine.service")
    host.run(f"systemctl daemon-reload && systemctl start user@{uid}")
    own("enable --now mine")
    machine.wait_until(lambda: views.request(host, 8003, "/")[0] == 200, "the user's server is not up.")

    services["back"] |= {"model": "acme/huge", "args": {"port": 8003}}
    assert f"Started the unit mine.service of user {uid} again" in converge(fails=True, vllm_replace="mine")
    assert own("show mine -P ActiveState -P UnitFileState").split() == ["active", "enabled"]

    services["back"]["model"] = "acme/small"
    assert "which will not start at boot" in converge(vllm_replace="mine")
    assert views.served(host, 8003)["id"] == "acme/small"
    assert own("show mine -P ActiveState -P UnitFileState").split() == ["inactive", "disabled"]


@pytest.mark.slow
def test_a_busy_port_is_one_clear_error_and_consent_replaces_its_holder(host, hub, services, converge):
    by_hand = "setsid python3 -m http.server 8002 --bind 127.0.0.1 >>/tmp/by-hand.log 2>&1 &"
    host.run(by_hand, user=hosts.USER)
    machine.wait_until(lambda: views.request(host, 8002, "/")[0] == 200, "the hand-started server is not up.")
    before = pids(host)
    services["back"]["args"]["port"] = 8002
    run = one_error(converge(fails=True, vllm_replace=True))
    assert "(python3) holds port 8002" in run
    assert f"vllm_replace={host.run('pgrep -f http[.]server').stdout.strip()}," in run
    assert pids(host) == before

    services["back"]["model"] = "acme/huge"
    assert "Started the process" in converge(fails=True, vllm_replace="python3")
    assert views.request(host, 8002, "/")[0] == 200
    assert host.run("ps -o user:32= -p $(pgrep -f 'http[.]server 8002')").stdout.strip() == hosts.USER

    services["back"]["model"] = "acme/small"
    converge(vllm_replace="python3")
    assert views.served(host, 8002)["id"] == "acme/small"


@pytest.mark.slow
def test_restarts_by_hand_are_not_counted_and_a_crashing_server_is_retried_with_growing_pauses(own_fleet, host):
    def pauses():
        return re.findall(r"It starts again in (\d+)", host.run("journalctl -b -o cat -t vllm-fleet-back").stdout)

    host.run("for _ in 1 2 3 4 5 6; do systemctl restart vllm-fleet-back; done")
    views.await_serving(host, 8002)
    assert pauses() == []
    host.run(f"mv {views.HOME}/models/acme/small /tmp/away; kill -9 {views.engine_pid(host, 'back')}")
    machine.wait_until(lambda: len(pauses()) == 2, "it was not tried again.", seconds=120)
    pid = views.main_pid(host, "back")
    host.run(f"kill -STOP {pid}")  # so that the pause outlasts the look
    run = own_fleet.run("status", fails=True)
    assert "back: It has failed 3 times in a row. It starts again" in run
    assert "down: back." in run
    host.run(f"mv /tmp/away {views.HOME}/models/acme/small; kill -CONT {pid}")
    views.await_serving(host, 8002)
    assert pauses() == ["10", "20"]
    host.run("systemctl stop vllm-fleet-back")
    assert "back: It was stopped by hand." in own_fleet.run("status", fails=True)
    host.run("systemctl start vllm-fleet-back")
    views.await_serving(host, 8002)


@pytest.mark.slow
def test_stopped_and_removed_services_keep_their_pins_and_absent_ones_do_not(own_fleet, host, services, converge):
    pins = own_fleet.lock(host)["pins"]
    services["front"]["state"] = "stopped"
    del services["back"]
    converge()
    assert own_fleet.lock(host)["pins"] == {name: {**pins[name], "state": "stopped"} for name in pins}
    assert host.run("pgrep -u vllm-fleet; ls /etc/systemd/system/{,*/}vllm-fleet-*", check=False).stdout == ""
    assert converge().changed == 0
    services["back"] = {"state": "absent"}
    converge()
    assert list(own_fleet.lock(host)["pins"]) == ["front"]
    assert list(json.loads(host.run(f"cat {views.HOME}/journal.json").stdout)["states"][-1]["services"]) == ["front"]
