"""`papagan serve` as an operator runs it."""

import os
import socket
import subprocess
import sys
from dataclasses import fields

import psutil
import pytest
import typer
from typer.testing import CliRunner

from papagan.errors import PapaganError
from papagan.options import DEFAULT_MODEL, Options
from papagan_server.cli import serve
from papagan_server.settings import ModelSource, Settings
from tests.server.harness import CHAT, HELLO, command, parse_frames, wait_for, wait_until_ready

APP = typer.Typer(add_completion=False)
APP.command()(serve)


@pytest.fixture
def parse(monkeypatch):
    def parse(*arguments, **env):
        seen = []
        monkeypatch.setattr("papagan_server.run.run", lambda *given: seen.extend(given))
        result = CliRunner().invoke(APP, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return seen

    return parse


def test_every_engine_option_is_an_option_and_every_option_a_variable(parse):
    variables = {parameter.name: parameter.envvar for parameter in typer.main.get_command(APP).params}
    assert {field.name for field in fields(Options)} - {"adapters", "memory_share"} <= set(variables)
    assert all(variable == f"PAPAGAN_{name.upper()}" for name, variable in variables.items())
    assert parse(**dict.fromkeys(variables.values(), "")) == parse() == [Settings(), Options(max_queue=256)]
    assert (Settings().models[0].location, Settings().host, Settings().api_keys) == (DEFAULT_MODEL, "127.0.0.1", ())


def test_variables_are_read_as_people_write_them(parse):
    settings, options = parse(
        "--max-sequences=3",
        PAPAGAN_MAX_SEQUENCES="9",
        PAPAGAN_MODEL="x.gguf",
        PAPAGAN_QUANTIZE="int8",
        PAPAGAN_WEB="false",
        PAPAGAN_API_KEY="gizli, uzun anahtar\n",
        PAPAGAN_ALLOW_HOST="a.example, b.example",
        PAPAGAN_ALLOW_ORIGIN="https://App.example/",
        PAPAGAN_ROOT_PATH="kus/",
    )
    assert (options.max_sequences, options.quantize) == (3, "int8")
    assert settings == Settings(
        models=(ModelSource("x.gguf", ("x.gguf",)),),
        web=False,
        api_keys=("gizli, uzun anahtar",),
        allow_hosts=("a.example", "b.example"),
        allow_origins=("https://app.example",),
        root_path="/kus",
    )
    assert parse("--api-key", " ")[0].api_keys == ()
    assert parse("--api-key", "a", "--api-key", "b", PAPAGAN_API_KEY="c")[0].api_keys == ("a", "b")


def test_models_and_adapters_get_their_names(parse, tmp_path):
    def names(*arguments, **env):
        return [model.names for model in parse(*map(str, arguments), **env)[0].models]

    run = tmp_path / "my runs" / "lr=0.1"
    (run / "model").mkdir(parents=True)
    assert names(run / "model") == names(PAPAGAN_MODEL=str(run / "model")) == [("lr=0.1", "model")]
    assert names(f"a={run}", "b/c") == [("a",), ("b/c",)]
    assert names(PAPAGAN_MODEL="chat=a/b embed=c/d") == [("chat",), ("embed",)]
    assert names("a/b", "c/d", "--served-model-name=x,y") == [("x", "y"), ("c/d",)]
    adapters = parse("--adapter=a=x", "--adapter=b@chat=y", f"--adapter={run}")[0].adapters
    assert [(each.name, each.base, each.folder.name) for each in adapters] == [
        ("a", None, "x"),
        ("b", "chat", "y"),
        ("lr=0.1", None, "lr=0.1"),
    ]
    for clash in (["a/b", "a/b"], ["x=a/b", "--adapter=x=y"], ["a/b", "y=c/d", "--served-model-name=x,y"]):
        with pytest.raises(PapaganError, match="Two models would be called"):
            parse(*clash)


@pytest.mark.parametrize("option", ["--api-key=şifre", "--allow-origin=a.example", "--root-path=https://a.example/b"])
def test_an_option_that_could_not_work_is_refused_by_name(parse, option):
    with pytest.raises(PapaganError, match=option.partition("=")[0]):
        parse(option)


def failure(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "papagan", "serve", "--no-web", *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def test_a_taken_port_and_a_missing_model_get_one_line(tiny_model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another with --port" in failure(tiny_model, "--port", taken.getsockname()[1])
    assert "There is no model at" in failure(tmp_path / "nothing", "--port", 0)


def test_it_loads_serves_and_finishes_a_stream_after_sigterm(tiny_model, tmp_path):
    # Only the engine's process may load torch, and --no-web needs no Gradio.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if '--multiprocessing-fork' not in sys.orig_argv:\n"
        "    sys.modules.update(dict.fromkeys(['torch', 'numba', 'gradio']))\n",
        encoding="utf-8",
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    with command(tmp_path / "log", tiny_model, env={"PYTHONPATH": path}) as api:
        wait_until_ready(api)
        assert api.chat(response_format={"type": "json_object"})["choices"][0]["message"]["content"].startswith("{")
        children = psutil.Process(api.process.pid).children()
        with api.stream("POST", CHAT, json={"messages": HELLO, "stream": True, "ignore_eos": True}) as reply:
            api.process.terminate()
            frames = parse_frames(reply.read().decode())
        assert (frames[-2]["choices"][0]["finish_reason"], frames[-1]) == ("length", "[DONE]")
        assert api.process.wait(30) == 0
    wait_for(lambda: not any(map(alive, children)))
    assert "Traceback" not in (tmp_path / "log").read_text(encoding="utf-8")


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_sigterm_while_loading_leaves_nothing_behind(tiny_model, tmp_path):
    with command(tmp_path / "log", tiny_model) as api:
        server = psutil.Process(api.process.pid)
        api.get("/health")
        wait_for(lambda: any("--multiprocessing-fork" in child.cmdline() for child in server.children()))
        children = server.children()
        api.process.terminate()
        assert api.process.wait(30) == 0
    wait_for(lambda: not any(map(alive, children)))


def test_the_server_exits_with_a_failure_when_its_engine_dies(tiny_model, tmp_path):
    with command(tmp_path / "log", tiny_model) as api:
        wait_until_ready(api)
        max(psutil.Process(api.process.pid).children(), key=lambda child: child.memory_info().rss).kill()
        assert api.process.wait(30) == 1
    assert "The model stopped" in (tmp_path / "log").read_text(encoding="utf-8").splitlines()[-1]
