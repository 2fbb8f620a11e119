"""What another machine can connect to. It is played by a second network namespace."""

import errno
import os
import socket
import subprocess
import sys
import time

import psutil
import pytest
from drives import Run, manifest_of, of_process, record, server, small, start_recording
from staging import stage

from kitti_carla_ros.system.loopback import free_port, loopback_only

HERE, THERE = "192.0.2.1", "192.0.2.2"


class OtherMachine:
    def __init__(self, pid):
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def python(self, code):
        return [*self.prefix, sys.executable, "-c", code]

    def connect(self, port):
        """The errno of a connection to our port."""
        code = f"import socket; print(socket.socket().connect_ex(({HERE!r}, {port})))"
        return int(subprocess.check_output(self.python(code), timeout=60))


@pytest.fixture
def other_machine():
    if not os.environ.get("KITTI_CARLA_TEST_ISOLATED"):
        pytest.skip("the tests have no network namespace of their own")
    command = ["unshare", "--net", "sh", "-c", "echo up; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        cable = f"ip link add here type veth peer name there netns {holder.pid}"
        if not holder.stdout.readline() or subprocess.run(cable.split()).returncode:
            pytest.skip("cannot make a second network namespace with a veth pair")
        try:
            machine = OtherMachine(holder.pid)
            for prefix, end, address in (([], "here", HERE), (machine.prefix, "there", THERE)):
                script = f"ip address add {address}/24 dev {end}; ip link set {end} up"
                subprocess.run([*prefix, "sh", "-ec", f"{script}; ip link set lo up"], check=True)
            with socket.create_server(("", 0)) as control:
                assert machine.connect(control.getsockname()[1]) == 0, "an open port is not seen"
            yield machine
        finally:
            subprocess.run(["ip", "link", "delete", "here"], check=True)


def listening(run):
    """The (address, port) of each TCP socket on which the command or a child of it listens."""
    processes = [psutil.Process(run.process.pid), *run.family()]
    sockets = [s for p in processes for s in of_process(p.net_connections, "tcp") or []]
    return {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}


def test_a_recording_refuses_another_machine_on_every_port(other_machine, tmp_path):
    out = tmp_path / "out"
    with start_recording(out, small(frames=5000), "--foxglove") as run:
        run.until(lambda: len(listening(run)) >= 4 and any(out.glob("**/velodyne/*")))
        ports = listening(run)
        # The embedded server's two and Foxglove's; and the Traffic Manager's, tied to a device.
        assert sorted(host for host, _ in ports) == ["0.0.0.0", *["127.0.0.1"] * 3]
        for _, port in ports:
            assert other_machine.connect(port) == errno.ECONNREFUSED
            socket.create_connection(("127.0.0.1", port)).close()


def test_a_server_on_another_machine_is_still_recorded(other_machine, tmp_path):
    sim = other_machine.python(
        "from kitti_carla_ros.cli.main import main; "
        "from kitti_carla_ros.embedded.protocol import server; "
        f"server.HOST = {THERE!r}; main(['sim'])"
    )
    with Run(tmp_path / "sim.log", command=sim) as remote:
        remote.until(lambda: "listening" in remote.output)
        out = record(tmp_path / "out", small(carla=THERE, frames=3))
    assert not [line for line in manifest_of(out)["warnings"] if "Traffic Manager" in line]


def test_the_port_closes_while_its_library_is_still_starting(other_machine):
    port, deadline = free_port(), time.monotonic() + 30
    with socket.socket() as listener, loopback_only(port, pytest.fail):
        listener.bind(("", port))
        listener.listen()
        while other_machine.connect(port) != errno.ECONNREFUSED:
            assert time.monotonic() < deadline


def test_a_connection_that_came_before_the_port_closed_is_cut(other_machine):
    with socket.create_server(("", 0)) as listener:
        port = listener.getsockname()[1]
        early = other_machine.python(
            f"import socket; s = socket.create_connection(({HERE!r}, {port}), 30); "
            "input(); s.send(b'x'); s.recv(1)"
        )
        with subprocess.Popen(early, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as client:
            accepted, _ = listener.accept()
            with accepted:
                with loopback_only(port, pytest.fail):
                    pass
                assert b"ConnectionResetError" in client.communicate(b"\n")[1]


def test_a_kernel_that_refuses_gets_a_warning_and_the_drive_goes_on(monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    with server() as address:
        monkeypatch.setattr(socket.socket, "setsockopt", refuse)
        with stage(address, cameras={"enabled": False}) as staged:
            assert staged.samples(2)
            (warning,) = (line for line in staged.session.warnings if "Other machines" in line)
            assert f"port {staged.session.traffic_manager_port}," in warning
            assert "Operation not permitted" in warning and "firewall" in warning


def test_a_port_that_is_not_found_is_reported():
    reasons = []
    with loopback_only(free_port(), reasons.append):
        pass
    assert reasons == ["this process has no socket on that port"]
