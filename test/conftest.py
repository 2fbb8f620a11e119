import fcntl
import functools
import inspect
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from drives import record, server

HERE = Path(__file__).parent
ISOLATED = "KITTI_CARLA_TEST_ISOLATED"
LOOPBACK_ONLY = 'ip link set lo up; mount -t tmpfs -o size=4g tmpfs /dev/shm; exec "$@"'

# A test is slow if it is marked so, or if it or a fixture of it reaches one of these helpers.
SLOW_HELPERS = {"drives.Run", "drives.server", "embedded_stage.serving", "staging.stage"}
SLOW_HELPERS |= {"in_process.record_here"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that drive or train")
    parser.addoption(
        "--carla",
        metavar="HOST:PORT",
        help="run only the simulator-facing tests, against this real CARLA server",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.addinivalue_line("markers", "simulator: also holds for a real server, see --carla")
    config.addinivalue_line("markers", "slow: drives or trains, so --quick leaves it out")
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if not os.environ.get(ISOLATED) and not config.getoption("--carla"):
        restart_with_loopback_only(config)
    # Under nohup or `&` these are ignored, which a child inherits. A handler it does not inherit.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    # Only with a network each can workers share ports and ROS domains. Otherwise they take turns.
    if getattr(config.option, "tx", None):
        python = shlex.join([*isolation(), sys.executable])
        workers = len(config.option.tx) if os.environ.get(ISOLATED) else 0
        config.option.tx = [f"popen//python={python}"] * workers
        config.option.dist = "loadfile" if workers else "no"
        config.option.loadscopereorder = False


def isolation():
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", *user, "--net", "--mount", "sh", "-ec", LOOPBACK_ONLY, "sh"]


def restart_with_loopback_only(config):
    """DDS and the Traffic Manager listen on every interface, so leave them only one."""
    prefix = isolation()
    if shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0:
        os.environ[ISOLATED] = "1"
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        arguments = config.invocation_params.args
        os.execvp("unshare", [*prefix, sys.executable, "-m", "pytest", *arguments])


def pytest_report_header():
    return "network: " + ("loopback only" if os.environ.get(ISOLATED) else "the machine's own")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--carla"):
        items[:] = [item for item in items if item.get_closest_marker("simulator")]
    if config.getoption("--quick"):
        items[:] = [item for item in items if not is_slow(item)]
    # Slow files first, so that the workers end together.
    slow_files = {item.path for item in items if is_slow(item)}
    items.sort(key=lambda item: item.path not in slow_files)


def is_slow(item):
    if item.get_closest_marker("slow") or "torch" in vars(item.module):
        return True
    fixtures = (found[-1].func for found in item._fixtureinfo.name2fixturedefs.values())
    return any(map(reaches_slow_helper, (item.function, *fixtures)))


@functools.cache
def reaches_slow_helper(function):
    """Follows the global names that a function uses, through our tests' own functions."""
    waiting, seen = [function], set()
    while waiting:
        helper = inspect.unwrap(waiting.pop())
        if f"{helper.__module__}.{helper.__name__}" in SLOW_HELPERS:
            return True
        ours = inspect.isfunction(helper) and HERE in Path(helper.__code__.co_filename).parents
        if ours and helper not in seen:
            seen.add(helper)
            used = map(helper.__globals__.get, names_in(helper.__code__))
            waiting += [x for x in used if inspect.isfunction(x) or inspect.isclass(x)]
    return False


def names_in(code):
    """Also those of its lambdas, comprehensions and inner functions."""
    return {*code.co_names}.union(*map(names_in, filter(inspect.iscode, code.co_consts)))


@pytest.fixture(scope="session")
def data_dir():
    """Real KITTI files, bags and road networks, whose licences keep them out of the project."""
    folder = os.environ.get("KITTI_CARLA_TEST_DATA")
    if not folder:
        pytest.skip("KITTI_CARLA_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the nodes' logs and notes on servers out of the user's home."""
    folder = tmp_path_factory.mktemp("state")
    os.environ.update(XDG_STATE_HOME=str(folder), ROS_LOG_DIR=str(folder))


@pytest.fixture(scope="session")
def recording(tmp_path_factory, worker_id):
    """A finished drive of 20 frames in traffic, with every layout and image kind. Read only."""
    cameras = {"width": 696, "height": 512, "depth": True, "semantic": True, "instance": True}
    settings = {"carla": "embedded", "frames": 20, "layouts": "all", "cameras": cameras}
    # The first worker that needs it records it for all.
    own = tmp_path_factory.getbasetemp()
    out = (own if worker_id == "master" else own.parent) / "drive"
    with out.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not out.with_suffix(".done").exists():
            record(out, settings | {"skewed_scans": True}).with_suffix(".done").touch()
    return out


@pytest.fixture(scope="module")
def carla_address(request):
    """HOST:PORT of the server under test: the one given as --carla, or an embedded one."""
    if given := request.config.getoption("--carla"):
        yield given
    else:
        with server() as address:
            yield address
