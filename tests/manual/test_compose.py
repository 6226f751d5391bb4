import yaml

from tests.manual.test_pages import ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_jupyters_token_stays_on():
    assert "token" not in str(SERVICES["lab"]).lower()


def test_every_service_is_built_from_files_that_exist():
    assert {service["build"] for service in SERVICES.values()} == {"."}
    copies = [it.split() for it in (ROOT / "Dockerfile").read_text().splitlines() if "COPY" in it]
    sources = {word for copy in copies for word in copy[1:-1] if not word.startswith("--")}
    let_through = {it[1:] for it in (ROOT / ".dockerignore").read_text().split() if it[0] == "!"}
    assert sources == let_through
    assert all((ROOT / source).exists() for source in sources)
