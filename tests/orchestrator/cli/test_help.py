from click.testing import CliRunner

from linkgauge.orchestrator.cli import main


def test_no_command_has_its_summary_cut_short():
    output = CliRunner().invoke(main, ["--help"], terminal_width=78).output
    summaries = output.partition("Commands:\n")[2].splitlines()
    assert len(summaries) == len(main.commands)
    assert [line for line in summaries if line.endswith("...")] == []


def test_run_lists_the_built_in_plans():
    output = " ".join(CliRunner().invoke(main, ["run", "--help"]).output.split())
    assert "The built-in plans are: acceptance, collectives," in output
