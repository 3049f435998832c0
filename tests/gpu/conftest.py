import socket

import pytest

from tests.agent.conftest import make_job

__all__ = ["make_job"]


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as free:
            return free.getsockname()[1]

    return find
