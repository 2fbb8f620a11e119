"""Tests a campaign's servers, and finds which of them can record each drive."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from kitti_carla_ros.campaign.plan import Campaign, DriveSpec
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.settings.drive import SimulationSettings
from kitti_carla_ros.simulator.inspection import UnusableServer, maps_on
from kitti_carla_ros.simulator.server import parse_address
from kitti_carla_ros.system.yaml_models import suggestion

log = logging.getLogger(__name__)

EMBEDDED = "embedded"  # stands for as many servers as there are drives


def maps_of(server: str, simulation: SimulationSettings) -> frozenset[str]:
    address = parse_address(server)
    return maps_on(address.host, address.port, simulation.timeout_s, simulation.trust_version)


def servers_by_town(campaign: Campaign, drives: Sequence[DriveSpec]) -> dict[str, list[str]]:
    """The usable servers that have each town of these drives. Raises if a town has none."""
    towns = dict.fromkeys(drive.settings.town for drive in drives)
    if not (campaign.servers and towns):
        return {town: [EMBEDDED] for town in towns}
    maps = _usable_servers(campaign)
    found = {town: [server for server in maps if _has(maps[server], town)] for town in towns}
    if lacking := [town for town in towns if not found[town]]:
        raise KittiCarlaError(
            f"no usable server has the map {' or '.join(lacking)}. "
            f"{suggestion(lacking[0], sorted(set().union(*maps.values())))} "
            "Town06 and Town07 come with CARLA's additional maps."
        )
    for server in maps:
        if others := [town for town in towns if server not in found[town]]:
            log.info("The server %s lacks %s; others record that.", server, ", ".join(others))
    return found


def _usable_servers(campaign: Campaign) -> dict[str, frozenset[str]]:
    """Each one's maps. Raises if there is none."""
    log.info("Testing %d server(s).", len(campaign.servers))
    with ThreadPoolExecutor(len(campaign.servers)) as pool:
        tests = {s: pool.submit(maps_of, s, campaign.settings.simulation) for s in campaign.servers}
    maps, faults = {}, []
    for server, test in tests.items():
        try:
            maps[server] = test.result()
        except UnusableServer as error:
            faults.append(f"{server}: {error}")
    if not maps:
        raise KittiCarlaError("\n  ".join(["no server can be used.", *faults]))
    for fault in faults:
        log.warning("Going on without the server %s", fault)
    return maps


def _has(maps: frozenset[str], town: str) -> bool:
    """Any server builds a town from a file."""
    return town.lower().endswith(".xodr") or town.rsplit("/", 1)[-1].lower() in maps
