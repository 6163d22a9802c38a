from pathlib import Path

import pytest
from hypothesis import settings

from tests.evaluation.toy_methods import toy_methods  # noqa: F401

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def fix_terminal_settings():
    """Give every test, and its subprocesses, the same terminal size and no forced colour."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "80")
        patch.setenv("LINES", "24")
        patch.setenv("TERM", "xterm")
        for name in "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of public data beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return directory
