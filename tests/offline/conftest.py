import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from commands import exit_code


class Shell:
    """Runs commands and programs in a test's own folder."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def workload(self, *lines, name="work.jsonl"):
        """Each line is (operator, arguments), and perhaps a dict of its other members."""
        data = [{"operator": op, "arguments": given, **dict(*more)} for op, given, *more in lines]
        return self.write(name, "".join(json.dumps(line) + "\n" for line in data))

    def start(self, *words, **environment):
        env = {**os.environ, **{f"HEURCACHE_{k.upper()}": str(v) for k, v in environment.items()}}
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # Tests edit modules twice within a second.
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, *words], env=env, text=True, **pipes)

    def python(self, *words, code=0, **environment):
        with self.start(*words, **environment) as process:
            self.out, self.err = process.communicate(timeout=120)
        assert process.returncode == code, self.out + self.err
        return self.out

    def run(self, command, code=0, **environment):
        """Run `heurcache COMMAND` in a new process. Return its output, parsed under --json."""
        self.python("-m", "heurcache", *command.split(), code=code, **environment)
        return json.loads(self.out) if "--json" in command else self.out

    def call(self, command, code=0):
        """Like `run`, but in this process, which is quicker."""
        found = exit_code(command.split())
        self.out, self.err = self._capsys.readouterr()
        assert found == code, self.out + self.err
        return json.loads(self.out) if "--json" in command else self.out


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    # A test run in the background ignores SIGINT, and its children would too.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Shell(folder, capsys)
    signal.signal(signal.SIGINT, inherited)
