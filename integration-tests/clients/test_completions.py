import pytest

from testkit.programs import run


def bash_completes(cli, tmp_path, *words):
    script = tmp_path / "scanfleet.bash"
    script.write_bytes(cli.output("completions", "bash"))
    program = """
        source "$1"; shift
        COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        function=$(complete -p scanfleet | sed -E 's/.* -F ([^ ]+) .*/\\1/')
        $function scanfleet "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    return run("bash", "-c", program, "bash", script, "scanfleet", *words).split()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sna"], ["snapshots"]),
        (["jobs", "ca"], ["cancel"]),
        (["scan", "--whe"], ["--where"]),
        (["scan", "--format", "pa"], ["parquet"]),
    ],
)
def test_bash_completes_commands_flags_and_values(cli, tmp_path, words, expected):
    assert bash_completes(cli, tmp_path, *words) == expected


@pytest.mark.parametrize(("shell", "opening"), [("zsh", "#compdef scanfleet"), ("fish", "complete -c scanfleet")])
def test_other_shells_get_their_own_script(cli, shell, opening):
    script = cli.output("completions", shell).decode()
    assert opening in script and "as-of" in script


def test_an_unknown_shell_is_a_usage_error(cli):
    done = cli.run("completions", "csh")
    assert done.returncode == 2 and b"bash" in done.stderr
