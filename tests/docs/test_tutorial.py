"""The tutorial's first half is followed here, and its second in tests/slurm/test_tutorial.py.

tests/test_packaging.py follows its install.
"""

import shlex

import pytest

from tests.support import tutorial
from tests.support.commands import invoke


def test_no_command_is_in_a_section_that_no_test_follows():
    with_code = [heading for heading, text in tutorial.SECTIONS.items() if "```" in text]
    assert with_code == ["Install", *tutorial.ONE_MACHINE, *tutorial.CLUSTER]
    assert [heading for heading in with_code if tutorial.blocks(heading, "sh")] == ["Install"]


@pytest.mark.slow
def test_on_one_machine_each_command_prints_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (plan,) = tutorial.blocks("Write your own plan", "yaml")
    (tmp_path / "sizes.yaml").write_text(plan)
    for command, shown in tutorial.commands(*tutorial.ONE_MACHINE):
        program, *arguments = shlex.split(command)
        assert program == "linkgauge"
        arguments += tutorial.BRIEFLY if "quick" in arguments else []
        done = invoke(*arguments, folder=tmp_path).expect(0)
        tutorial.assert_same_form(shown, done.stderr + done.stdout)
    assert "<svg" in (tmp_path / "runs/sizes/report.html").read_text()


@pytest.mark.parametrize(
    "shown", ["node2 has 1.5 GB/s", "node3 has 1.5", "node3 had 1.5 GB/s", "done\n...\nnode3 ..."]
)
def test_other_words_nodes_or_orders_are_another_form(shown):
    output = "node3 has  870 MB/s\ndone\n"
    tutorial.assert_same_form("node3 has 1.5 GB/s\n...\ndo...", output)
    with pytest.raises(AssertionError):
        tutorial.assert_same_form(shown, output)
