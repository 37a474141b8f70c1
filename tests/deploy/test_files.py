"""The Dockerfile, the compose files and the Kubernetes manifest, as far as they can be checked without an engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

import papagan
from papagan_server.cli import serve
from papagan_server.settings import Settings
from tests.deploy.nginx import ROOT, free_port, program
from tests.server.harness import serving

DOCKERFILE = (ROOT / "Dockerfile").read_text(encoding="utf-8")


def run(*command, **options):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)


def installed(name):
    return shutil.which(name, path=Path(sys.executable).parent) or program(name)


@pytest.fixture(scope="module")
def compose():
    command = [shutil.which("docker-compose")] if shutil.which("docker-compose") else [program("docker"), "compose"]
    if run(*command, "version").returncode:
        pytest.skip("needs Docker Compose")

    def services(*overlays, **variables):
        files = [f"--file={name}" for name in ("compose.yaml", *(f"compose.{name}.yaml" for name in overlays))]
        env = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
        result = run(*command, *files, f"--env-file={os.devnull}", "config", "--format=json", env=env)
        if result.returncode:
            raise ValueError(result.stderr)
        return json.loads(result.stdout)["services"]

    return services


def published(services):
    return {name: [(p["host_ip"], p["published"]) for p in s["ports"]] for name, s in services.items() if "ports" in s}


def gpus(service):
    return service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"]


def test_the_default_is_papagan_on_a_gpu_on_loopback(compose):
    services = compose()
    assert published(services) == {"papagan": [("127.0.0.1", "8000")]}
    set_ = {name: value for name, value in services["papagan"]["environment"].items() if value}
    assert set_ == {"PAPAGAN_MODEL": "papagan-1.3b", "PAPAGAN_DEVICE": "cuda"}
    assert gpus(services["papagan"]) == ["0"]
    assert int(services["papagan"]["stop_grace_period"].removesuffix("s")) > Settings.shutdown_timeout + 5


def test_llama_cpp_is_built_only_when_asked_for_and_the_image_only_when_missing(compose):
    service = compose()["papagan"]
    assert service["build"]["args"]["GGUF"] == "0"
    assert "pull_policy" not in service
    assert compose(PAPAGAN_BUILD_GGUF="1")["papagan"]["build"]["args"]["GGUF"] == "1"


def test_all_that_the_image_writes_lies_in_volumes(compose):
    service = compose()["papagan"]
    assert (service["read_only"], service["tmpfs"]) == (True, ["/tmp"])
    variables = dict(re.findall(r"(\w+)=(/cache\S*)", DOCKERFILE))
    written = [f"{variables.pop('PAPAGAN_CACHE')}/kernels", *variables.values()]
    volumes = [volume["target"] for volume in service["volumes"] if not volume.get("read_only")]
    assert len(written) == 4
    assert all(any(Path(path).is_relative_to(volume) for volume in volumes) for path in written)


def test_every_option_of_serve_reaches_the_container(compose):
    app = typer.Typer(add_completion=False)
    app.command()(serve)
    names = {parameter.envvar for parameter in typer.main.get_command(app).params}
    inside = dict.fromkeys(names - {"PAPAGAN_HOST", "PAPAGAN_PORT"}, "x")
    services = compose(**inside, PAPAGAN_HOST="0.0.0.0", PAPAGAN_PORT="81", PAPAGAN_MODELS_DIR="./mine")
    assert {name: value for name, value in services["papagan"]["environment"].items() if value} == inside
    assert published(services) == {"papagan": [("0.0.0.0", "81")]}
    models = services["papagan"]["volumes"][-1]
    assert (models["source"], models["target"], models["read_only"]) == (str(ROOT / "mine"), "/models", True)


def test_the_cpu_overlay_asks_for_no_gpu(compose):
    service = compose("cpu")["papagan"]
    assert "nvidia" not in json.dumps(service)
    assert (service["build"]["args"]["DEVICE"], service["environment"]["PAPAGAN_DEVICE"]) == ("cpu", "cpu")


def test_open_webui_shares_a_key_and_will_not_start_without_one(compose):
    services = compose("cpu", "open-webui", PAPAGAN_API_KEY="gizli")
    assert services["open-webui"]["environment"]["OPENAI_API_KEY"] == "gizli"
    assert services["papagan"]["environment"]["PAPAGAN_API_KEY"] == "gizli"
    assert published(services)["open-webui"] == [("127.0.0.1", "3000")]
    with pytest.raises(ValueError, match="choose a key"):
        compose("open-webui", PAPAGAN_API_KEY="")


def test_each_replica_has_its_own_gpu_and_only_nginx_is_published(compose):
    services = compose("replicas", PAPAGAN_API_KEY="gizli")
    assert published(services) == {"nginx": [("127.0.0.1", "8000")]}
    replicas = [services["papagan"], services["papagan-1"]]
    assert [gpus(replica) for replica in replicas] == [["0"], ["1"]]
    for replica in replicas:
        assert replica["networks"]["default"]["aliases"] == ["replicas"]
        assert replica["environment"]["PAPAGAN_API_KEY"] == "gizli"


def test_the_health_check_passes_only_when_the_model_is_ready(tiny_model):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK.*\n *CMD (.*)", DOCKERFILE)[1])

    def healthy(port):
        return run(sys.executable, *arguments, env={"PAPAGAN_PORT": str(port)}).returncode == 0

    assert not healthy(free_port())
    with papagan.load(tiny_model, device="cpu", threads=1) as model, serving(None, api_key="gizli") as server:
        assert not healthy(server.port)
        server.service.catalog.serve([model])
        assert healthy(server.port)


def test_the_dockerfile_passes_hadolint():
    result = run(installed("hadolint"), "Dockerfile")
    assert result.returncode == 0, result.stdout


def test_the_manifest_fits_the_kubernetes_schema_and_the_server():
    pod = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_bytes()))["spec"]["template"]["spec"]
    assert pod["enableServiceLinks"] is False
    pause = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + Settings.shutdown_timeout + 5
    result = run(installed("kubernetes-validate"), "--strict", "deploy/kubernetes.yaml")
    assert result.returncode == 0, result.stdout
