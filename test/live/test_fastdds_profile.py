"""Our Fast DDS profile beside the user's own."""

import os

import pytest

from kitti_carla_ros.ros.delivery import Buffers
from kitti_carla_ros.ros.fastdds_profile import (
    merged_profile,
    tuned_profile,
    users_history_limit,
)

OLD, NEW = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
TRANSPORTS = "profiles/participant/rtps/userTransports/transport_id"
MINE = """
<?xml version="1.0"?>
<dds xmlns="http://www.eprosima.com">
  <profiles>
    <transport_descriptors>
      <transport_descriptor><transport_id>mine</transport_id>{transport}</transport_descriptor>
    </transport_descriptors>
    <participant profile_name="mine" is_default_profile="true">
      <rtps><userTransports><transport_id>mine</transport_id></userTransports>{rtps}</rtps>
    </participant>
    <data_writer profile_name="my_writer" is_default_profile="true">
      <historyMemoryPolicy>DYNAMIC</historyMemoryPolicy>
      <topic><resourceLimitsQos>
        <max_samples_per_instance>100</max_samples_per_instance>
      </resourceLimitsQos></topic>
    </data_writer>
  </profiles>
  <log><use_default>false</use_default></log>
</dds>
"""
UDP, NO_BUILTIN = "<type>UDPv4</type>", "<useBuiltinTransports>false</useBuiltinTransports>"


@pytest.fixture(autouse=True)
def plain_jazzy(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    for name in (OLD, NEW, "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_LOCALHOST_ONLY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def mine(monkeypatch, tmp_path):
    def write(transport=UDP, rtps="", variable=OLD, name="mine.xml"):
        (tmp_path / name).write_text(MINE.format(transport=transport, rtps=rtps))
        if variable:
            monkeypatch.setenv(variable, str(tmp_path / name))

    return write


def texts(path):
    return [element.text for element in merged_profile(1234).iterfind(path)]


@pytest.mark.parametrize(
    ("distro", "variable", "tag"),
    [
        ("humble", OLD, "heartbeatPeriod"),
        ("jazzy", OLD, "heartbeatPeriod"),
        ("kilted", NEW, "heartbeat_period"),
        ("rolling", NEW, "heartbeat_period"),
    ],
)
def test_each_ros_gets_its_own_spelling(monkeypatch, distro, variable, tag):
    monkeypatch.setenv("ROS_DISTRO", distro)
    assert [child.tag for child in merged_profile(1).find("profiles/publisher/times")] == [tag]
    with tuned_profile(sends_sweeps=True):
        assert os.path.exists(path := os.environ[variable])
    assert variable not in os.environ and not os.path.exists(path)


def test_histories_are_unlimited_and_the_usual_transports_stay():
    assert texts("profiles/*/topic/resourceLimitsQos/max_samples_per_instance") == ["0", "0"]
    # Without them, Humble's ordinary nodes do not find ours.
    assert texts(".//useBuiltinTransports") == []
    assert users_history_limit() is None


@pytest.mark.parametrize("where", [{}, {"variable": "", "name": "DEFAULT_FASTRTPS_PROFILES.xml"}])
def test_what_the_user_said_stands_and_the_rest_is_filled_in(mine, where):
    mine(**where)
    assert texts(TRANSPORTS) == ["kitti_carla_shm", "mine"]
    assert texts("profiles/data_writer/historyMemoryPolicy") == ["DYNAMIC"]
    assert texts("profiles/data_writer/qos/disable_heartbeat_piggyback") == ["true"]
    assert texts("profiles/publisher") == [] and texts("log/use_default") == ["false"]
    assert users_history_limit() == 100


@pytest.mark.parametrize(("said", "size"), [("", "1234"), ("<segment_size>9</segment_size>", "9")])
def test_a_users_own_shared_memory_is_sized_only_if_it_has_no_size(mine, said, size):
    mine(transport=f"<type>SHM</type>{said}")
    assert texts(TRANSPORTS) == ["mine"] and texts(".//segment_size") == [size]


def test_a_choice_against_shared_memory_stands(mine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("FASTDDS_BUILTIN_TRANSPORTS", "UDPv4")
        assert texts(TRANSPORTS) == []
    mine(rtps=NO_BUILTIN)
    assert texts(TRANSPORTS) == ["mine"]
    # From Jazzy on, this makes ROS add shared memory whatever the profile says.
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    assert texts(TRANSPORTS) == ["kitti_carla_shm", "mine"]
    monkeypatch.setenv("ROS_DISTRO", "humble")
    assert texts(TRANSPORTS) == ["mine"]


def test_a_broken_file_is_left_for_fast_dds_to_report(mine):
    mine(transport="<type>")
    theirs = os.environ[OLD]
    with tuned_profile(sends_sweeps=False):
        assert os.environ[OLD] == theirs


@pytest.mark.parametrize(
    ("buffers", "cure"),
    [
        (Buffers("rmw_cyclonedds_cpp", 0, 425_984), "net.core.rmem_default=16777216"),
        (Buffers("rmw_zenoh_cpp", 0, 1 << 30), "rmw_fastrtps_cpp"),
        (Buffers("rmw_cyclonedds_cpp", 0, 1 << 24), ""),
        (Buffers("rmw_fastrtps_cpp", 1 << 24, 212_992), ""),
    ],
)
def test_each_middleware_gets_its_own_cure(buffers, cure):
    risk = buffers.risk(2_816_000)
    assert cure in risk and bool(risk) == bool(cure)
