"""The test of a campaign's servers, by the real client."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager

import msgpack
import pytest
from drives import server, write_settings

from kitti_carla_ros.campaign.plan import load_campaign
from kitti_carla_ros.campaign.servers import servers_by_town
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.core.errors import KittiCarlaError


@contextmanager
def hung_server(version):
    """As CARLA with its game thread stuck: other threads still give the version and the maps."""
    answers = {"version": version, "get_available_maps": ["/Game/Carla/Maps/Town06"]}

    class Calls(socketserver.BaseRequestHandler):
        def handle(self):
            for _, number, name, _ in msgpack.Unpacker(self.request.makefile("rb", buffering=0)):
                if name in answers:
                    self.request.sendall(msgpack.packb([1, number, None, [[1, answers[name]]]]))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Calls) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def campaign_file(folder, servers, towns, **simulation):
    campaign = {"servers": servers, "towns": towns, "settings": {"simulation": simulation}}
    return write_settings(folder / "c.yaml", campaign)


def test_each_unusable_server_is_named_with_its_fault_and_nothing_starts(tmp_path, capsys):
    with ExitStack() as stack:
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        faults = {
            f"127.0.0.1:{s.getsockname()[1]}": "it has not answered" for s in (closed, silent)
        }
        for version, fault in (
            ("0.9.16", "its simulation has not answered for 3 s"),
            ("1.0", "CARLA 1.0 is too new"),
            ("a1b37f7f", "the CARLA server calls itself 'a1b37f7f'"),
        ):
            faults[stack.enter_context(hung_server(version))] = fault
        file = campaign_file(tmp_path, list(faults), ["Town06"], timeout_s=3)
        assert main(["generate", str(file), "--out", str(tmp_path / "out")]) == 1
    said = capsys.readouterr().err
    assert all(f"{address}: {fault}" in said for address, fault in faults.items()), said
    assert not list(tmp_path.glob("out/[!.]*"))


def test_a_town_gets_the_usable_servers_that_have_it(tmp_path, caplog):
    (roads := tmp_path / "roads.xodr").write_text("<OpenDRIVE></OpenDRIVE>")
    with server("version=a1b37f7f") as nightly, hung_server("1.0") as newer:

        def found(*towns):
            file = campaign_file(tmp_path, [newer, nightly], towns, trust_version=True)
            return servers_by_town(*load_campaign(file))

        assert found("Embedded-City", roads.name) == {
            "Embedded-City": [nightly],
            str(roads): [nightly],
        }
        assert f"Going on without the server {newer}: CARLA 1.0" in caplog.text
        with pytest.raises(KittiCarlaError, match="no usable server has the map Town06"):
            found("embedded-city", "Town06")
