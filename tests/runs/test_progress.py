import io

from cort_jax.runs.progress import Progress


def test_a_response_cannot_steer_the_terminal_or_crash_a_narrow_encoding(monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n")
    monkeypatch.setattr("sys.stdout", stdout)
    Progress().say("\x1b[2Jé 海")
    assert stdout.buffer.getvalue().decode("cp1252") == "\\x1b[2Jé \\u6d77\n"
