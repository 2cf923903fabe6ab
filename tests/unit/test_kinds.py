import subprocess
import sys

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts import kinds
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import RunOptions
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.transfer.copiers import COPIERS
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins.planners import PLANNERS, Planner

FILE = {"name": "vllm.file", "sha256": "a" * 64}


@pytest.mark.parametrize(
    ("wanted", "job", "title", "downtime", "rehash"),
    [
        ({"image": "vllm/vllm-openai:v1"}, "image", "vllm/vllm-openai:v1", True, False),
        ({"build": {"base": "base:1"}}, "image", "base:1 with additions", True, False),
        ({"wheel": "vllm==0.35.0"}, "environment", "vllm==0.35.0", False, True),
        ({"wheel_file": FILE}, "environment", "vllm.file", False, True),
        ({"source": {"repo": "https://example.org/vllm"}}, "source", "https://example.org/vllm", True, True),
        ({"source": {"archive_file": FILE}}, "source", "vllm.file", True, True),
        ({"name": "org/model"}, "model", "org/model", False, True),
    ],
)
def test_what_is_wanted_tells_the_job_and_its_request(wanted, job, title, downtime, rehash):
    pin = {"wanted": wanted}
    assert (kinds.of(pin).name, staging.title(pin), staging.label(pin)) == (job, title, "unresolved")
    request = staging.StagingRequest.of(pin, RunOptions(allow_downtime=True, rehash=True), is_unserved=True)
    assert request == staging.StagingRequest(pin, downtime, rehash, is_unserved=job != "model")


@pytest.mark.parametrize(
    ("pin", "has"), [({"wanted": {"conda": "vllm", "python": "3.12"}}, "conda, python"), ({"wanted": "x"}, "nothing")]
)
def test_an_unknown_kind_is_an_error_that_says_where(pin, has):
    with pytest.raises(FleetError, match=rf"^lock\.pins\.chat\.runtime is not a kind .* has {has}, and needs one"):
        kinds.load(pin, "lock.pins.chat.runtime")


def test_the_controller_plans_copies_of_just_the_kinds_that_nodes_can_copy():
    assert {kind for kind, planner in PLANNERS.items() if planner.fit is not Planner.fit} == set(COPIERS)


def test_the_table_loads_no_handler():
    script = f"import sys; sys.path[:] = {sys.path}; import {staging.__name__}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert kinds.__name__ in loaded
    assert not {kind.handler().resolve.__module__ for kind in kinds.KINDS} & set(loaded)
