from pathlib import Path

import pytest
from generated_tests_support import generate

from runtime.testing.backends import thread_count
from runtime.testing.subject import Subject, import_directory


@pytest.fixture(scope="session")
def judged(tmp_path_factory):
    """The folder of the package of right_and_wrong.yaml."""
    file = Path(__file__).with_name("right_and_wrong.yaml")
    return generate(file, tmp_path_factory.mktemp("judged") / "ops")


@pytest.fixture
def op(judged):
    """Gives an op of that package, with the hints changed as asked."""

    def subject(name, **hints):
        found = Subject(import_directory(judged), name)
        found.hints = found.hints._replace(**hints)
        return found

    with thread_count(1):
        yield subject
