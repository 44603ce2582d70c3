"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

from scenes import LABELS, save_labels

from groundshift.reviewing import server

ROOT = Path(__file__).parents[1]


def test_the_readmes_commands(dates, cli, tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr(server, "serve", lambda workspace, *_: served.append(workspace.result.classes))
    monkeypatch.chdir(tmp_path)
    save_labels(tmp_path / "labels.gpkg", LABELS)
    commands = re.findall(r"^groundshift ((?:detect|review) .*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    assert [cli(*shlex.split(line, comments=True)).code for line in commands] == [0, 0, 0]
    assert served == [["unchanged", "new roof"]]


def test_the_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)[1])
    assert "'new camp']" in capsys.readouterr().out


def test_links():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
