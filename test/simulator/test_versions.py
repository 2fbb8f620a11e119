"""Version texts as servers and clients report them."""

import pytest

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.versions import check_versions, stamps_images_late

UNKNOWN_PAIRS = [
    ("0.9.16", "a1b37f7f"),
    ("0.9.16", "0.9.16-41-g5c2d2978a-dirty"),
    ("0.9.15", "0.9.15-226-g5c2d2978a"),
    ("0.9.16", "1234567"),
    ("0.9.16", "nightly"),
    ("0.9.15-mine", "0.9.16-mine"),
    ("784d9b9f", "0.9.16"),
    ("4dc4cb81", "94cb1595"),
]


@pytest.mark.parametrize("server", ["0.9.16", "v0.9.16", "0.9.16-dirty", "294096eb1-dirty"])
def test_the_current_release_is_known_by_each_of_its_names(server):
    assert check_versions("0.9.16", server) == "" and not stamps_images_late(server)


def test_a_usable_version_gets_its_known_faults():
    assert "leak" in check_versions("0.9.15", "0.9.15-dirty")
    assert stamps_images_late("0.9.15") and stamps_images_late("a1b37f7f")


@pytest.mark.parametrize("server", ["5c2d2978a", "5c2d2978-dirty", "0.9.16-41-g5c2d2978a"])
def test_a_client_and_a_server_of_one_commit_go_together(server):
    assert "written for CARLA 0.9.16" in check_versions("5c2d2978a", server)


@pytest.mark.parametrize(("client", "server"), UNKNOWN_PAIRS)
def test_another_build_is_refused_unless_it_is_trusted(client, server):
    with pytest.raises(KittiCarlaError, match=r"built with that server.*simulation\.trust_version"):
        check_versions(client, server)
    assert "taken to match" in check_versions(client, server, trusted=True)


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    ("client", "server", "advice"),
    [
        ("0.9.16", "0.9.14", "too old.* Use a 0.9.16 server.$"),
        ("0.9.13", "0.9.13", "too old.* Use a 0.9.16 server.$"),
        ("0.9.16", "0.9.10.1", "too old"),
        ("0.10.0", "0.10.0", "its weather cannot be set"),
        ("0.9.16", "0.10", "its weather cannot be set"),
        ("0.9.16", "1.0", "too new.* Use a 0.9.16 server.$"),
        ("1.0.0", "1.0.0", "too new"),
        ("0.9.16", "v1.0-rc1", "too new"),
        ("0.9.16", "1.0-3-g5c2d2978a", "too new"),
        ("0.9.16", "0.9.15", "carla==0.9.15`, which exists only for Python 3.10"),
        ("0.9.15", "0.9.16", "carla==0.9.16`.$"),
        ("1.0", "0.9.16", "^[^`]*Run `pip install carla==0.9.16`.$"),
    ],
)
def test_an_unusable_version_is_refused_with_a_cure_that_can_work(client, server, advice, trusted):
    with pytest.raises(KittiCarlaError, match=advice):
        check_versions(client, server, trusted)
