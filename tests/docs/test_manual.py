"""The manual's examples run, and its reference is complete.

A page's `python` blocks run as one script, and so do its `sh` blocks. A block that needs what a
test cannot give it, such as a cluster, is marked `shell` instead.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from lockyard.cli import lockyard as command_line
from tests.harness.server import LOCKYARD, environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INTERPRETERS = {"python": [sys.executable], "sh": ["bash", "-euo", "pipefail"]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.name}-{language}")
        for page in PAGES
        for language in INTERPRETERS
        if blocks(page, language)
    ],
)
def test_the_examples_run(page, language, database, mysql_url, start_server, grpcurl, tmp_path):
    server = start_server(mysql_url)
    script = tmp_path / "example"
    script.write_text("\n".join(blocks(page, language)).replace("127.0.0.1:7420", server.address))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    programs = [Path(LOCKYARD).parent, Path(grpcurl).parent, *os.get_exec_path()]
    env = {
        "PATH": os.pathsep.join(map(str, programs)),
        "LOCKYARD_SERVER": server.address,
        "SHOP_URL": database.create_schema().replace("mysql:", "mysql+pymysql:"),
    }
    done = subprocess.run(
        [*INTERPRETERS[language], script],
        cwd=tmp_path,
        env=environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def commands(command, words):
    if not isinstance(command, click.Group):
        yield words, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from commands(command.get_command(context, name), (*words, name))


def test_every_command_and_flag_is_in_the_reference():
    def text(*names):
        return "".join((ROOT / "docs" / name).read_text() for name in names)

    missing = []
    for words, command in commands(command_line, ()):
        reference = text("cli.md")
        if words[0] in ("serve", "doctor", "migrate"):
            reference = text("configuration.md", *["deployment.md"] * (words[0] != "serve"))
        flags = [o for p in command.params for o in p.opts if o.startswith("--")]
        wanted = [" ".join(words), *flags]
        missing += [(words, w) for w in wanted if not re.search(rf"{w}(?![\w-])", reference)]
    assert missing == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES, *ROOT.glob("clients/*/README.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
