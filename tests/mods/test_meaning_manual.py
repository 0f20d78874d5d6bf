"""Runs the examples of docs/meaning.md."""

from tests import test_manual
from tests.test_manual import demo_data  # noqa: F401


def test_the_examples_run(demo_data, tmp_path):  # noqa: F811
    test_manual.test_the_examples_run("docs/meaning.md", demo_data, tmp_path)
