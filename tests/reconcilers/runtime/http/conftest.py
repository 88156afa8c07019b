from pathlib import Path

import playwright
import pytest
import uvloop


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
def node():
    """The Node.js that Playwright ships."""
    return str(Path(playwright.__file__).parent / "driver" / "node")
