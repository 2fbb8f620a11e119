"""`check` finds images that show another instant than their scans, where `convert` was told
to trust the bag."""

import pytest
from foreign_room import Converted, add_photographs, dense_drive

from kitti_carla_ros.check.folder import check_folder


@pytest.mark.parametrize(
    "flags, words",
    [
        ({}, None),
        ({"time_offset": ["/left/image_raw=0.2"]}, "2 frames earlier"),
        ({"time_offset": ["/left/image_raw=-0.1"]}, "1 frame later"),
        ({"deskewed": "yes"}, "1 frame earlier"),
    ],
)
def test_images_must_show_the_scene_of_their_own_scan(flags, words, tmp_path):
    bag = dense_drive(14, deskewed="deskewed" in flags, to_ns=99_600_000)
    result = Converted(add_photographs(bag, sweeps=14), tmp_path, trust_calibration=True, **flags)
    (found,) = (
        f
        for log in check_folder(result.root).logs
        for f in log.findings
        if f.check == "images against scans"
    )
    assert found.level == ("fault" if words else "passed") and (words or "") in found.text
