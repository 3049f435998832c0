"""The readers behind `probe`, on output that NVIDIA's and Huawei's tools really printed."""

import pytest

from gpuyard.access.fanout import ascend, nvidia
from gpuyard.access.fanout.ascend import Chip, Port
from gpuyard.access.fanout.member import Result
from gpuyard.access.fanout.reading import Reading
from tests.fanout.samples import SAMPLES

ABSENT, SILENT = Result(127, ""), Result(0, "")
A100 = SAMPLES["query-in-mig-pod"]


def test_a_gpu_that_is_split_counts_once_and_shows_its_parts():
    assert nvidia.count_gpus(SAMPLES["mig"]) == 4
    facts = {"gpus": "4 x NVIDIA A100-SXM4-80GB", "driver": "535.161.08", "mig": "4 x 1g.20gb"}
    assert nvidia.read(Result(0, A100 * 4), Result(0, SAMPLES["mig"])) == Reading(facts)


@pytest.mark.parametrize("withheld", A100.strip().split(", ")[4:6])
def test_a_value_that_the_driver_withholds_is_unknown(withheld):
    """The sample has these in other columns."""
    found = nvidia.read(Result(0, f"{withheld}, {withheld}\n"), SILENT)
    assert found == Reading({"gpus": "1 x unknown", "driver": "unknown"})


def test_a_gpu_of_another_model_is_not_counted_as_the_first():
    found = nvidia.read(Result(0, A100 + A100.replace("80GB", "40GB") + A100), SILENT)
    assert found.facts["gpus"] == "2 x NVIDIA A100-SXM4-80GB, 1 x NVIDIA A100-SXM4-40GB"


@pytest.mark.parametrize(
    ("query", "said"),
    [
        (Result(18, SAMPLES["nvml-mismatch"]), "failed: Failed to initialize NVML: Driver/library version mismatch"),
        (Result(15, SAMPLES["gpu-lost"]), "GPU is lost"),
        (Result(0, SAMPLES["gpu-lost"] + A100 * 3), "GPU is lost"),
        (Result(124, ""), "did not answer in time"),
        (SILENT, "cannot read: no output"),
    ],
)
def test_a_failing_nvidia_smi_is_a_problem_and_not_a_machine_without_gpus(query, said):
    found = nvidia.read(query, query)
    assert (found.facts["gpus"], [said in each for each in found.problems]) == ("unknown", [True])


def test_a_machine_without_the_tools_has_no_devices():
    assert nvidia.read(ABSENT, ABSENT) == Reading({"gpus": "none", "driver": "none"})
    assert ascend.read(ABSENT, None, None) == Reading()
    assert ascend.read(ABSENT, None, [SAMPLES["toolkit"]]) == Reading(
        {"npus": "none", "npu_driver": "none", "cann": "8.5.0"}
    )


@pytest.mark.parametrize(
    ("sample", "model", "ids", "has_port"),
    [
        ("910b", "910B4", [0, 1], True),
        ("910-first-generation", "910ProB", [0, 1], True),
        ("a3", "Ascend910", [12, 13], True),
        ("a3-with-a-process", "Ascend910", [15], True),
        ("310p", "310P3", [0, 1], False),
        ("950", "Ascend950PR", [0], True),
    ],
)
def test_each_layout_of_npu_smi(sample, model, ids, has_port):
    found = ascend.chips(SAMPLES[sample])
    assert (found, found[0].has_port) == ([Chip(each, model, "OK") for each in ids], has_port)


def test_an_unhealthy_npu_is_named():
    found = ascend.read(Result(0, SAMPLES["warning"]), SAMPLES["driver"], ["?", "", SAMPLES["version-cfg"]])
    facts = {"npus": "2 x xxx", "npu_driver": "24.1.rc1", "cann": "6.0.1"}
    assert found == Reading(facts, ["the health of NPU 0 is Warning"])


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (Result(187, SAMPLES["npu-in-use"]), "the device is used"),
        (Result(0, SAMPLES["npu-in-use"]), "the device is used"),
        (ABSENT, "no npu-smi"),
    ],
)
def test_npus_that_cannot_be_listed_are_unknown(table, said):
    found = ascend.read(table, "?", [""])
    assert found.facts == {"npus": "unknown", "npu_driver": "unknown", "cann": "unknown"}
    assert [said in each for each in found.problems] == [True]


def test_versions():
    assert [ascend.driver_version(SAMPLES[each]) for each in ("driver", "driver-with-package")] == [
        "24.1.rc1",
        "23.0.7",
    ]
    found = [ascend.cann_version(SAMPLES[each]) for each in ("toolkit", "nnae", "version-cfg")]
    assert found == ["8.5.0", "8.0.RC3", "6.0.1"]


@pytest.mark.parametrize(
    ("samples", "read", "problem"),
    [
        ("link-up ip net-success", ("UP", "29.1.112.213", "Success"), None),
        ("link-up ip net-init", ("UP", "29.1.112.213", "Init"), None),
        ("link-down ip net-fault", ("DOWN", "29.1.112.213", "Fault"), "is DOWN"),
        ("link-up no-ip net-init", ("UP", "none", "Init"), "has no IP address"),
        ("link-up ip net-socket", ("UP", "29.1.112.213", "Socket failed"), "fails its network check: Socket failed"),
        ("", ("unknown", "unknown", "unknown"), None),
    ],
)
def test_what_hccn_tool_says_of_a_port(samples, read, problem):
    port = ascend.port(3, "".join(SAMPLES[each] for each in samples.split()))
    assert port == Port(3, *read)
    assert ascend.port_problems([port]) == ([f"the link of NPU 3 {problem}"] if problem else [])
