"""The CUDA path with the real compiler, on a small project. The GPUs and torch are stand-ins."""

import re

import pytest

from tests.rig import cuda_project, fleet, hardware, machine, views

HOME = views.HOME
COMMIT = "git -c user.name=rig -c user.email=rig@example.invalid commit -qam More"


@pytest.fixture(scope="module")
def pair(scenario):
    """The host that compiled, and the other."""
    both = [scenario.host("first"), scenario.host("second")]
    return sorted(both, key=lambda host: not logs(host))


@pytest.fixture
def builder(pair):
    return pair[0]


@pytest.fixture
def change(scenario, builder):
    def set_runtime(runtime=None, host=builder, **source):
        runtime = {**cuda_project.runtime(scenario, **{"ref": "main", **source}), **(runtime or {})}
        scenario.fleet.set(host, vllm_services={"chat": {"runtime": runtime, "model": "/srv/model"}})

    yield set_runtime
    set_runtime()


def logs(host):
    return host.run(f"ls {HOME}/builds/logs", check=False).stdout.split()


def record(scenario, host):
    return scenario.fleet.lock(host)["pins"]["chat"]


def as_the_unit(scenario, host, command):
    return host.run(command, env=record(scenario, host)["final"]["env"]).stdout


def compilations(host):
    """How many ccache has answered, and how many it has passed to the compiler."""
    listing = host.run(f"ccache --dir {HOME}/builds/ccache --print-stats").stdout
    counts = {name: int(count) for name, count in map(str.split, listing.splitlines())}
    return counts["direct_cache_hit"] + counts["preprocessed_cache_hit"], counts["cache_miss"]


def test_the_kernels_have_code_for_each_gpu(scenario, pair):
    for host in pair:
        library = "$(python -c 'import vllm; print(vllm.__path__[0])')/_C.abi3.so"
        listing = as_the_unit(scenario, host, f"cuobjdump --list-elf {library}")
        assert set(re.findall(r"sm_(\d+)", listing)) == {"86", "120", "121"}
        assert "release 13.2" in as_the_unit(scenario, host, "nvcc --version")
        assert views.complete(host, 8000)


def test_a_kernel_that_asks_only_for_ptx_gets_machine_code_too(scenario, pair):
    for host in pair:
        library = "$(python -c 'import vllm; print(vllm.__path__[0])')/_vllm_fa2_C.abi3.so"
        listing = as_the_unit(scenario, host, f"cuobjdump --list-elf {library}")
        assert set(re.findall(r"sm_(\d+)", listing)) == {"80", "120"}
    pair[0].run("dpkg -s git patch libdw-dev")


def test_torch_is_the_trees_version_from_the_cuda_index(scenario, builder):
    pin = record(scenario, builder)["runtime"]
    versions = {name: package["version"] for name, package in pin["packages"].items()}
    assert versions.pop("six")
    assert versions == {"torch": "2.14.0+cu132", "torchvision": "0.29.2+cu132"}
    assert pin["build_packages"]["torch"] == pin["packages"]["torch"]
    assert pin["capabilities"] == ["8.6", "12.0", "12.1"]


def test_the_second_node_and_the_second_run_compiled_nothing(scenario, pair):
    builder, other = pair
    assert (len(logs(builder)), compilations(builder)) == (1, (0, 2))
    assert other.run(f"test -e {HOME}/builds/logs -o -e {HOME}/builds/ccache", check=False).rc == 1
    assert record(scenario, other) == record(scenario, builder)


@pytest.mark.slow
def test_the_self_test_compiles_its_kernel_and_finds_that_the_gpus_are_not_real(scenario, builder):
    run = scenario.fleet.run("selftest", builder, fails=True, doctor_load_seconds=0)
    assert re.search(
        r"chat: kernel +failed +it compiled, and then: .*CUDA driver version is insufficient", run.output
    ), run


@pytest.mark.slow
def test_a_failed_build_shows_its_first_error_and_leaves_the_server_alone(scenario, builder, scratch, change):
    server, lock = views.main_pid(builder, "chat"), scenario.fleet.lock(builder)
    change(patches=[cuda_project.patch(scratch / "typo.patch", "csrc/shift.cu", "+= 1", "+= one")])
    run = scenario.fleet.run("site", builder, fails=True)
    assert re.search(r'Its first error:\s+\S+/shift\.cu\(1\): error: identifier "one" is undefined', run.output), run
    assert "[1/" in builder.run("cat " + re.search(r"Its log is\s+(\S+),", run.output)[1]).stdout
    assert (views.main_pid(builder, "chat"), scenario.fleet.lock(builder)) == (server, lock)
    assert compilations(builder) == (1, 2)


@pytest.mark.slow
def test_a_killed_build_leaves_the_server_alone_and_its_objects_are_used_again(scenario, builder, scratch, change):
    server = views.main_pid(builder, "chat")
    change(patches=[cuda_project.patch(scratch / "triple.patch", "csrc/scale.cu", "*= 2", "*= 3")])
    builder.run("touch /run/hold-build")
    process = scenario.fleet.launch("site", builder)
    next(line for line in process.stdout if re.search(r"compiled 1 of \d", line))
    fleet.kill(process)
    builder.run("pkill -KILL -f 'current [j]ob source-'")
    assert views.main_pid(builder, "chat") == server
    assert views.complete(builder, 8000)

    builder.run(f"cd /srv/vllm && {COMMIT} --allow-empty")  # the next run stays with the commit that this one began
    hits, misses = compilations(builder)
    orphan = builder.run("pgrep -f '[h]old-build' | head -1").stdout.strip()
    process = scenario.fleet.launch("site", builder)
    machine.wait_until(lambda: builder.run(f"kill -0 {orphan}", check=False).rc, "the killed build lives on.", 120)
    builder.run("rm /run/hold-build")
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
    assert compilations(builder) == (hits + 2, misses)
    assert views.main_pid(builder, "chat") != server
    assert record(scenario, builder)["runtime"]["commit"] == builder.run("git -C /srv/vllm rev-parse @~").stdout.strip()


@pytest.mark.slow
def test_what_cannot_work_is_refused_before_anything_is_compiled(scenario, builder, scratch, change):
    before = compilations(builder)
    change(patches=[cuda_project.patch(scratch / "newer.patch", "CMakeLists.txt", '"11.3"', '"13"')])
    assert "needs GCC 13 or newer. Here g++ is 12.2" in scenario.fleet.run("site", builder, fails=True)
    hardware.give_gpus(builder, ["8.6", "12.0", "12.1"], driver="570.86.16")
    try:
        assert "CUDA 13.2 needs driver 580 or newer" in scenario.fleet.run("site", builder, fails=True)
    finally:
        hardware.give_gpus(builder, ["8.6", "12.0", "12.1"])
    assert compilations(builder) == before


@pytest.mark.slow
def test_ptx_that_the_driver_cannot_load_is_refused_while_the_old_server_runs(scenario, builder, change):
    change()
    scenario.fleet.run("site", builder)  # an earlier test may have left a patched build serving
    server = views.main_pid(builder, "chat")
    library = as_the_unit(scenario, builder, "python -c 'import vllm; print(vllm.__path__[0])'").strip()
    library += "/_vllm_fa2_C.abi3.so"
    builder.run(f"cp -p {library} /srv/native.so")
    nvcc = "nvcc -shared -Xcompiler -fPIC -gencode arch=compute_80,code=[sm_80,compute_80] /srv/vllm/csrc/shift.cu"
    service = {"runtime": cuda_project.runtime(scenario, ref="main"), "model": "/srv/model"}
    hardware.give_gpus(builder, ["8.6", "12.0", "12.1"], driver="580.95.05")
    try:
        as_the_unit(scenario, builder, f"{nvcc} -o {library}")  # as an earlier release built it
        asking = {**service, "args": {"attention-backend": "FLASH_ATTN"}}
        scenario.fleet.set(builder, vllm_services={"chat": asking})
        run = scenario.fleet.run("site", builder, fails=True)
        assert "only PTX of CUDA 13.2, which driver 580.95.05 (CUDA 13.0) cannot load" in run
        assert views.main_pid(builder, "chat") == server
    finally:
        builder.run(f"cp -p /srv/native.so {library}")
        hardware.give_gpus(builder, ["8.6", "12.0", "12.1"])


@pytest.mark.slow
def test_a_package_that_needs_another_torch_is_refused_before_anything_is_compiled(scenario, builder, change):
    before = compilations(builder)
    change({"packages": ["torchvision==0.30.0"]}, build_env={"ANOTHER": "build"})
    assert "Cannot resolve" in scenario.fleet.run("site", builder, fails=True)
    assert compilations(builder) == before


@pytest.mark.slow
def test_a_build_without_code_for_a_gpu_is_refused(scenario, builder, scratch, change):
    asked = '"$ENV{TORCH_CUDA_ARCH_LIST}"'
    change(patches=[cuda_project.patch(scratch / "older.patch", "CMakeLists.txt", asked, '"8.6 12.0a"')])
    run = scenario.fleet.run("site", builder, fails=True)
    assert "compute capability 12.1: vllm/_C.abi3.so has code for 8.6, 12.0a" in run


@pytest.mark.slow
def test_a_pull_request_is_installed_editable_with_precompiled_kernels(scenario, builder, change):
    before = compilations(builder)
    builder.run(
        "cd /srv/vllm && git checkout -q --detach && echo 'PROPOSED = 1' >>vllm/__init__.py && "
        f"{COMMIT} && "
        "git update-ref refs/pull/7/head HEAD && git checkout -q main"
    )
    builder.run(f"cp $(ls -tr {HOME}/wheels/*/*.whl | head -1) /srv/k.whl")
    change(ref=None, pull_request=7, precompiled="/srv/k.whl", editable=True)
    run = scenario.fleet.run("site", builder)
    assert "a rollback cannot undo them" in run
    assert compilations(builder) == before
    checkout = re.search(r"checkout is (\S+)\. ", run.output)[1]
    builder.run(f"echo 'EDITED = 2' >>{checkout}/vllm/__init__.py && test -s {checkout}/vllm/_C.abi3.so")
    show = "python -c 'import vllm; print(vllm.PROPOSED, vllm.EDITED)'"
    assert as_the_unit(scenario, builder, show) == "1 2\n"
    scenario.fleet.run("site", builder, vllm_rehash=True)
    change()
    scenario.fleet.run("site", builder)
    scenario.fleet.run("prune", builder, vllm_allow_delete=True)
    assert "EDITED" in builder.run(f"cat {checkout}/vllm/__init__.py").stdout


@pytest.mark.slow
def test_a_node_that_comes_later_takes_a_peers_build_without_the_source(scenario, pair):
    host = scenario.add_host("late", has="compiler")
    hardware.give_gpus(host, ["12.0"])
    host.put(pair[1].get("/srv/model", scenario.fleet.folder / ".scratch"), "/srv/model")
    scenario.fleet.set(host, vllm_like=pair[1].name)
    assert "/srv/vllm: copies it from" in scenario.fleet.run("site", host)
    assert (logs(host), record(scenario, host)["runtime"]) == ([], record(scenario, pair[1])["runtime"])

    hardware.give_gpus(host, ["9.0"])
    assert "The build is for 8.6, 12.0, 12.1, and GPU 0" in scenario.fleet.run("site", host, fails=True)
