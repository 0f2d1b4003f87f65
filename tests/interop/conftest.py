"""Gives the tests the C++ client."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "adapter_models", "moe_models")

from harness import Client  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--client", help="path of the built scant_interop_client")
    parser.addoption("--gpt2", help="path of the built scant_gpt2")


@pytest.fixture
def client(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Client:
    program = request.config.getoption("--client")
    if program is None:
        pytest.exit("pass --client=PATH, or build the CMake target scant_interop", returncode=2)
    return Client(Path(program).resolve(), tmp_path_factory.mktemp("client"))
