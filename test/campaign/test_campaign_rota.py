"""Who records what when drives and servers fail, played through on a made-up clock."""

import heapq
from collections import Counter

import pytest

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.rota import Rota
from kitti_carla_ros.campaign.servers import EMBEDDED
from kitti_carla_ros.settings.drive import Settings

DRIVES = [DriveSpec(Settings(sequence=n, town=f"Town0{1 + n // 6}"), "train", "") for n in range(8)]


def play(servers, fails, retries=2, failing_s=1, second_town=None, crashing=False):
    """Returns the attempts as (drive, server), and the missing drives' numbers.

    A drive takes 100 s. With `crashing`, a server never comes back after a failure.
    """
    rota = Rota(DRIVES, {"Town01": servers, "Town02": second_town or servers}, retries)
    now_s, running, attempts, down = 0, [], [], set()
    while True:
        for drive, server in rota.assign():
            assert server == EMBEDDED or server not in [s for _, _, s, _ in running]
            number = drive.settings.sequence
            bad = server in down or fails(number, server)
            attempts += [(number, server)] * (server not in down)
            heapq.heappush(running, (now_s + (failing_s if bad else 100), number, server, bad))
        if not running:
            return attempts, [int(line.split()[1]) for line in rota.problems()]
        now_s, number, server, bad = heapq.heappop(running)
        if server in down:
            rota.lost_server(DRIVES[number], "it is down.")
        elif bad:
            rota.failed(DRIVES[number], "it broke.")
            down |= {server} if crashing else set()
        else:
            rota.succeeded(DRIVES[number])


def test_a_drive_goes_only_to_a_server_that_has_its_map():
    attempts, missing = play("ab", lambda *_: False, second_town="b")
    assert not missing and attempts[-2:] == [(6, "b"), (7, "b")] and len(attempts) == 8


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("failing_s", [1, 90])
@pytest.mark.parametrize("bad", ["a", "abc"])
def test_servers_that_fail_everything_are_retired_and_cost_no_retry(
    bad, failing_s, retries, caplog
):
    attempts, missing = play(bad + "z", lambda _, server: server in bad, retries, failing_s)
    assert not missing and len(set(attempts)) == len(attempts)
    assert caplog.text.count("Going on without the server") == len(bad)


def test_a_retired_server_gets_no_more_drives(caplog):
    attempts, _ = play("az", lambda _, server: server == "a", failing_s=90)
    assert [number for number, server in attempts if server == "a"] == [0, 2, 3, 4]
    assert "the server a: it failed drives 00 and 02, which others then recorded" in caplog.text


@pytest.mark.parametrize("failing_s", [1, 90])
@pytest.mark.parametrize("bad", [[3], [0, 1, 2, 3, 4, 5], list(range(8))])
def test_drives_that_fail_everywhere_retire_no_server(bad, failing_s, caplog):
    attempts, missing = play("ab", lambda number, _: number in bad, failing_s=failing_s)
    assert missing == bad and "Going on without" not in caplog.text
    assert Counter(n for n, _ in attempts) == {n: 3 if n in bad else 1 for n in range(8)}
    assert {(number, server) for number in bad for server in "ab"} <= set(attempts)


def test_a_failure_on_a_server_that_works_uses_a_retry():
    attempts, missing = play("abcd", lambda number, _: number == 0, retries=0, failing_s=90)
    assert missing == [0] and [server for number, server in attempts if number == 0] == ["a", "b"]


def test_a_drive_that_brings_servers_down_is_given_up_after_two():
    attempts, missing = play("abcd", lambda n, _: n == 0, failing_s=30, crashing=True)
    assert missing == [0] and [server for number, server in attempts if number == 0] == ["a", "b"]


def test_a_server_that_goes_down_costs_its_drive_no_retry():
    assert not play("ab", lambda _, server: server == "a", retries=0, crashing=True)[1]


def test_embedded_drives_all_start_at_once_and_have_just_their_retries(caplog):
    attempts, missing = play([EMBEDDED], lambda number, _: number < 2, retries=1)
    assert missing == [0, 1] and [number for number, _ in attempts] == [*range(8), 0, 1]
    assert caplog.text.count("Will retry") == caplog.text.count("Giving up") == 2
