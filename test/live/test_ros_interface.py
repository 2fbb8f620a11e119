"""Remapping, parameters and standard boxes, as a ROS user's own tools meet them."""

import json

import numpy as np
import pytest
from drives import Run, small, write_settings
from live_graph import Graph, latest, stamp_ms

# isort: split
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interface")
    config = write_settings(folder / "settings.yaml", small())
    flags = "--config", config, "--namespace", "car", "--ego.speed-kmh", "20"
    remap = "--remap", "velodyne/points:=/cloud", "--remap", "velodyne/slices:=/fast/slices"
    with Graph() as graph, Run(folder / "log", "stream", *flags, *remap) as run:
        clouds = graph.collect("sensor_msgs/PointCloud2", "/cloud")
        run.until(lambda: clouds)
        yield graph, run
        run.ctrl_c()
        assert run.wait() == 0, run.output


def test_topics_are_remapped_for_publisher_and_subscriber(stream):
    node = stream[0].node
    assert node.count_publishers("/fast/slices") == node.count_subscribers("/fast/slices") == 1
    assert not node.count_publishers("/car/velodyne/points")
    assert node.count_publishers("/car/velodyne/points_raw") == 1


def test_settings_are_typed_parameters(stream):
    expected = {
        "ego.speed_kmh": 20.0,
        "ego.obey_lights": True,
        "sensors.velodyne.channels": 16,
        "sensors.velodyne.position_m": [0.0, 0.0, 1.8],
        "carla": "embedded",
    }
    answer = stream[0].call("/car/bridge/get_parameters", GetParameters, names=[*expected])
    values = [parameter_value_to_python(value) for value in answer.values]
    assert list(map(repr, values)) == list(map(repr, expected.values()))


def test_the_pace_alone_can_be_set(stream):
    graph, run = stream

    def accepted(name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        answer = graph.call("/car/bridge/set_parameters", SetParameters, parameters=parameters)
        return answer.results[0].successful

    assert not accepted("ego.speed_kmh", 50.0) and not accepted("live.real_time_factor", -1.0)
    reports = graph.collect("diagnostic_msgs/DiagnosticArray", "/diagnostics")
    # At this pace a sweep takes a day.
    assert accepted("live.real_time_factor", 1e-6)
    run.until(lambda: latest(reports, "bridge").get("real_time_factor") == "0.000")
    sweeps = int(latest(reports, "bridge")["sweeps"])
    assert accepted("live.real_time_factor", 0)
    run.until(lambda: int(latest(reports, "bridge")["sweeps"]) > sweeps + 3)


def test_true_boxes_are_detections_too(stream):
    pytest.importorskip("vision_msgs")
    graph, run = stream
    arrays = graph.collect("vision_msgs/Detection3DArray", "/car/ground_truth/objects")
    records = graph.collect("std_msgs/String", "/car/ground_truth/frames")
    run.until(lambda: len(arrays) > 10)
    array = arrays[-2]
    frames = {r["camera_ns"] // 10**6: r for r in (json.loads(m.data) for m in list(records))}
    objects = frames[stamp_ms(array)]["objects"]
    assert array.header.frame_id == "map" and len(array.detections) == len(objects) > 5
    for box, item in zip(array.detections, objects, strict=True):
        at, size = box.bbox.center.position, box.bbox.size
        assert (box.id, box.results[0].hypothesis.class_id) == (str(item["instance"]), item["kind"])
        np.testing.assert_allclose((at.x, at.y, at.z), item["centre_map"])
        np.testing.assert_allclose((size.x, size.y, size.z), item["size_lwh"])
