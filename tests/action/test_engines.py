"""Other engines and machines. The engine is real, and only what it or NVML says about itself is changed."""

import http.server
import json
import threading

import pytest
from docker import APIClient

from fake_nvml import Card
from gpu_repro.cli.main import main
from gpu_repro.execute.backends.container.build_image import BUILT_LABEL
from gpu_repro.pipeline.run_check import Options, run_check
from rig import IMAGE

PRINTS = "command: echo 1\n"
IN_IMAGE = f"environment: {{image: {IMAGE}}}"


@pytest.fixture
def claims(engine, project, monkeypatch):
    """A function that adds fields to the answers of one of the client's methods."""
    for name, value in engine.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)

    def claim(method, **fields):
        original = getattr(APIClient, method)
        monkeypatch.setattr(APIClient, method, lambda *args, **kwargs: original(*args, **kwargs) | fields)

    return claim


def refusal(project, spec):
    """The one problem of a check that asks for a GPU, and ends before any run."""
    report = run_check(project.spec(PRINTS + spec), Options(project.root.parent / "out", "0", "", "container"))
    (problem,) = report.problems
    return f"{problem.message} {problem.advice}"


@pytest.mark.parametrize(
    ("card", "words"),
    [(Card("Tesla P100", (6, 0)), "the Tesla P100 has 6.0"), (Card(mig=True), "split into MIG instances")],
)
def test_a_gpu_that_cannot_be_used_is_refused_before_any_build(project, claims, nvml, capsys, card, words):
    nvml([card])
    assert words in refusal(project, "")
    assert "building" not in capsys.readouterr().err


def test_an_old_podman_is_refused_by_a_check_and_by_doctor(project, claims, capsys):
    claims("version", Components=[{"Name": "Podman Engine", "Version": "4.9.3"}])
    assert "Podman 4.9.3 ignores the requests for GPUs" in refusal(project, "")
    project.write("torch.py", "raise ImportError")
    assert main(["doctor"]) == 2
    assert "lacks  NVIDIA runtime  Podman 4.9.3" in capsys.readouterr().out


def test_remapped_user_ids_get_their_own_message(project, claims):
    claims("info", SecurityOptions=["name=seccomp,profile=default", "name=userns"])
    assert "userns-remap" in refusal(project, IN_IMAGE)


def test_under_selinux_containers_go_without_a_label(project, claims, monkeypatch, capsys):
    claims("info", SecurityOptions=["name=selinux"])
    options, start = [], APIClient.start

    def note_and_start(api, name):
        options.append(api.inspect_container(name)["HostConfig"]["SecurityOpt"])
        start(api, name)

    monkeypatch.setattr(APIClient, "start", note_and_start)
    project.spec(PRINTS + IN_IMAGE)
    assert main(["image"]) == 0
    assert options and all(one == ["label=disable"] for one in options)
    assert "--security-opt label=disable" in capsys.readouterr().out


@pytest.mark.slow
def test_an_image_that_we_built_has_no_digest_even_if_the_engine_gives_it_one(project, engine, claims):
    claims("inspect_image", RepoDigests=["some/image@sha256:0"])
    project.write("Dockerfile", f"FROM {IMAGE}\nENV A=1")
    digests = []
    for environment in (IN_IMAGE, "environment: {dockerfile: Dockerfile}"):
        (case,) = run_check(project.spec(PRINTS + environment), Options(project.root.parent / "out", None, "")).cases
        digests.append(case.environment.get("image_digest"))
    assert digests == ["some/image@sha256:0", None]
    assert BUILT_LABEL in engine.docker("inspect", case.environment["image"])


class Proxy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_error(404)


@pytest.mark.slow
@pytest.mark.parametrize("from_config", [False, True])
def test_builds_and_installs_go_through_the_proxy(project, engine, from_config):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.asked, url = [], f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        config = project.write("../docker/config.json", json.dumps({"proxies": {"default": {"httpProxy": url}}}))
        env = engine.env | ({"DOCKER_CONFIG": str(config.parent)} if from_config else {"http_proxy": url})
        # A request through a proxy names the whole URL, and a direct one only the path.
        download = f"pip download --index-url {url}/build absent"
        project.write("Dockerfile", f"FROM {IMAGE}\nRUN {download} || true")
        project.write("requirements.txt", f"--index-url {url}/install\nabsent")
        project.check(spec=PRINTS + "environment: {dockerfile: Dockerfile, requirements: requirements.txt}", env=env)
        proxy.shutdown()
    assert {f"{url}/build/absent/", f"{url}/install/absent/"} <= set(proxy.asked)


@pytest.mark.slow
def test_runs_get_the_proxy_unless_the_spec_says_otherwise(project, engine):
    proxies = {"https_proxy": "http://proxy.invalid:3128", "no_proxy": "a.invalid"}
    spec = f"command: printenv https_proxy no_proxy\nenv: {{no_proxy: b.invalid}}\n{IN_IMAGE}"
    done = project.check(spec=spec, env=engine.env | proxies)
    assert done.case["problems"][0]["log"].split() == ["http://proxy.invalid:3128", "b.invalid"]
