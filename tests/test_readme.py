"""The READMEs' examples, taken from the files themselves, and the links of every page."""

import json
import os
import re
import shlex
import subprocess

import pytest
import typer

from papagan.cli import build_app
from tests.deploy.nginx import ROOT, program
from tests.server.harness import command, wait_for

FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(language, page="README.md"):
    return [code for kind, code in FENCE.findall(read(page)) if kind == language]


def commands(name, page="README.md"):
    lines = [line for block in blocks("sh", page) for line in re.split(r"\n| && ", block)]
    return [words for line in lines if (words := shlex.split(line, comments=True))[:1] == [name]]


def parse(words):
    """What `papagan` would make of these words. It raises on an unknown command or option."""
    found, rest = typer.main.get_command(build_app(words)), list(words)
    while hasattr(found, "commands"):
        found = found.commands[rest.pop(0)]
    return found.make_context("papagan", rest).params


def test_the_requests_get_answers_from_mini(tmp_path, capsys):
    program("curl")
    with command(tmp_path / "log", env={"PAPAGAN_MODEL": ""}) as api:
        wait_for(lambda: api.get("/health").status_code == 200, 120)

        def here(text):
            return text.replace(":8000/", f":{api.port}/")

        (curl,) = commands("curl")
        reply = json.loads(subprocess.run(list(map(here, curl)), capture_output=True, check=True).stdout)
        (example,) = blocks("python")
        exec(here(example), {})
    assert reply["choices"][0]["message"]["content"].strip()
    assert capsys.readouterr().out.strip()


def test_each_make_line_reaches_the_command_that_it_promises():
    ran = []
    for words in commands("make"):
        # Without the variables of the make that runs these tests.
        dry = subprocess.check_output([*words, "--dry-run"], cwd=ROOT, env={"PATH": os.environ["PATH"]}).decode()
        ran += [shlex.split(line) for line in dry.splitlines() if re.match(r"\S+/(papagan|pytest) ", line)]
    served = [parse(words[1:]) for words in ran if words[0].endswith("papagan")]
    assert [(each["model"], each["port"]) for each in served] == [
        (None, 8000),  # mini
        (["HuggingFaceTB/SmolLM2-135M-Instruct"], 8000),
        (["papagan-1.3b"], 8000),
        (["model.gguf"], 8080),
    ]
    assert sum(words[0].endswith("pytest") for words in ran) == 1


def test_the_training_example_is_the_run_that_the_recipe_tests_make_and_serve():
    from tests.recipes.test_tiny import OPTIONS

    inputs = OPTIONS[: OPTIONS.index("--set")]  # the rest shortens the run
    tune, serve, *recipe = commands("papagan")
    assert f"{parse(tune[1:])['out']}/model" == parse(serve[1:])["model"][0]
    assert [[word.rstrip("/") for word in words] for words in recipe] == [
        ["papagan", "train", "tiny", *inputs, "--out", "run"],
        ["papagan", "serve", "run/model"],
    ]


def test_the_turkish_readme_has_the_same_examples():
    assert blocks("python", "README.tr.md") == blocks("python")
    for name in ("make", "curl", "papagan"):
        assert commands(name, "README.tr.md") == commands(name)


def test_the_commands_for_the_published_works_exist():
    quoted = re.findall(r"`papagan ([^`]+)`", read("docs/published-works.md"))
    assert len(quoted) > 15
    for line in quoted:
        parse(shlex.split(line))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", FENCE.sub("", read(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
