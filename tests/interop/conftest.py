"""Gives the tests the C++ client and the example engine."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("engine", "harness", "adapter_models", "moe_models")

from engine import Engine  # noqa: E402
from harness import Client  # noqa: E402


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--client", help="path of the built scant_interop_client")
    parser.addoption("--llm", help="path of the built scant_llm")


@pytest.fixture
def client(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Client:
    program = request.config.getoption("--client")
    if program is None:
        pytest.exit("pass --client=PATH, or build the CMake target scant_interop", returncode=2)
    return Client(Path(program).resolve(), tmp_path_factory.mktemp("client"))


@pytest.fixture
def engine(request):
    program = request.config.getoption("--llm")
    if program is None:
        pytest.skip("pass --llm=PATH; scant_llm needs SCANT_BUILD_EXAMPLES and PCRE2")
    return Engine(Path(program).resolve())
