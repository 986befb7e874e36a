"""The container files, held to the code and to each other. No engine runs them here."""

import re
import tomllib

import yaml

from clickloop.config_file import FILE_VARIABLE, load_config
from infra.options import build_parser
from tests.support.site import ROOT


def read(name):
    return yaml.safe_load((ROOT / "infra" / name).read_text())


SERVICES = read("compose.yaml")["services"]
OURS = {name: service for name, service in SERVICES.items() if "build" in service}


def test_nothing_is_open_to_the_network_and_no_secret_has_a_default():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert len(ports) == 4 and all(port.startswith("127.0.0.1:") for port in ports)
    secrets = [
        value
        for service in SERVICES.values()
        for key, value in service.get("environment", {}).items()
        if re.search("TOKEN|PASSWORD", key)
    ]
    assert len(secrets) == 2 and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)


def test_commands_and_settings_are_ones_that_clickloop_takes_and_prometheus_scrapes(folder):
    scraped = read("prometheus/compose.yml")["scrape_configs"][0]["dns_sd_configs"][0]
    assert set(scraped["names"]) == set(OURS)
    for service in OURS.values():
        program, *arguments = service["command"]
        if program == "clickloop":
            build_parser().parse_args(arguments)
        given = {k: re.sub(r"\$\{.*\}", "given", v) for k, v in service["environment"].items()}
        config = load_config(given | {FILE_VARIABLE: folder.env[FILE_VARIABLE]})
        assert (config.metrics.host, config.metrics.port) == ("0.0.0.0", scraped["port"])
        advertised = SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        assert f"://{config.kafka.brokers}," in advertised


def test_files_that_the_monitors_are_told_of_are_mounted():
    def on_host(service, path):
        mounts = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
        source, target = next(mount for mount in mounts if path.startswith(mount[1]))
        return ROOT / "infra" / (source + path.removeprefix(target))

    assert on_host("prometheus", SERVICES["prometheus"]["command"][0].partition("=")[2]).is_file()
    provider = on_host("grafana", "/etc/grafana/provisioning/dashboards/clickloop.yaml")
    folder = on_host("grafana", read(provider)["providers"][0]["options"]["path"])
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert list(folder.iterdir()) == [on_host("grafana", home)]


def test_the_images_get_every_package_and_do_not_run_as_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], "README.md"}
    assert needed <= set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    stages = (ROOT / "Dockerfile").read_text().split("\nFROM ")
    users = {s.split()[2]: re.findall(r"^USER (\d+)", s, re.MULTILINE) for s in stages[1:]}
    for services in (OURS, read("compose.cuda.yaml")["services"]):
        assert all(int(users[own["build"]["target"]][-1]) > 0 for own in services.values())
