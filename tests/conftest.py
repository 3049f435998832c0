import signal

import pytest

pytest.register_assert_rewrite("tests.support")
# Started in the background, pytest inherits an ignored SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def no_metadata_server():
    """Without credentials, Google's libraries would ask a metadata address for some."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        yield
