import pytest
from embedded_stage import serving


@pytest.fixture(scope="session")
def embedded_port():
    with serving() as server:
        yield server.port
