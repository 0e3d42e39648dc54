"""What the server refuses. Every request goes to a server that the test has started."""

import json
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from prostaray.cli.main import run
from tests.browser import review_server
from tests.data.images import saved, scan_and_mask


@pytest.fixture
def server(segment):
    saved(scan_and_mask()[0], Path("in/a.nii.gz"))
    segment("in --out out")
    Path("secret.js").write_text("a secret")
    with review_server("out") as (address, process):
        yield urlsplit(address), process


def ask(address, path, query=None, body=None, **headers):
    connection = HTTPConnection(address.hostname, address.port, timeout=30)
    target = f"{path}?{address.query if query is None else query}"
    connection.request("GET" if body is None else "POST", target, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read().decode(errors="replace")


def test_it_answers_only_its_own_page_and_only_about_its_own_cases(server, tmp_path):
    address, process = server
    assert [own.laddr.ip for own in psutil.Process(process.pid).net_connections() if own.status == "LISTEN"] == [
        "127.0.0.1"
    ]
    (case,) = json.loads(ask(address, "/cases")[1])["cases"]
    own, accept = f"/cases/{case['key']}", {"action": "accept", "version": case["version"]}
    gets = ["/", "/page/main.js", "/cases", *(own + end for end in ("", "/scan", "/uncertainty", "/thumbnail"))]
    for path, body in [*((path, None) for path in gets), (f"{own}/changes", accept), (f"{own}/files", {})]:
        for query in ("", "token=", "token=%C3%A9", address.query[:-1]):
            assert ask(address, path, query, body)[0] == 403
        for origin in ("http://example.invalid", "null", f"http://127.0.0.1:{address.port + 1}"):
            assert ask(address, path, body=body, Origin=origin)[0] == 403
        for host in ("example.invalid", f"localhost.example.invalid:{address.port}"):
            assert ask(address, path, body=body, Host=host)[0] == 403
    assert "pending" in Path("out/results.csv").read_text()
    assert [ask(address, path)[0] for path in gets] == [200] * len(gets)
    assert ask(address, "/", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200  # through a tunnel

    outside = ["../secret.js", "..%2Fsecret.js", "%2e%2e/guard.py", f"{tmp_path}/secret.js", "results.csv", "a.nii.gz"]
    for path in (f"{start}{end}" for start in ("/", "/page/", "/cases/", f"{own}/") for end in outside):
        status, text = ask(address, path)
        assert status == 404 and "secret" not in text, path

    for change in (
        {"action": "delete"},
        {"action": "brush", "radius_mm": 1e9},
        {"action": "click", "points_mm": [[1]]},
    ):
        assert ask(address, f"{own}/changes", body=accept | change)[0] == 400
    for change in ({"action": "brush", "structure": "liver"}, {"action": "click", "points_mm": [[1e9, 0, 0]]}):
        assert ask(address, f"{own}/changes", body=accept | change)[0] == 422
    assert [ask(address, f"{own}/changes", body=accept)[0] for _ in range(2)] == [200, 409]
    if sys.platform != "win32":  # there, Ctrl-C would reach the tests too
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0 and ",accepted," in Path("out/results.csv").read_text()


def test_a_wrong_folder_and_a_taken_port_are_errors(server, capsys):
    for arguments, cause in [
        ("in", "holds no results"),
        ("none", "not a folder"),
        (f"out --port {server[0].port}", "--port"),
    ]:
        assert run(["review", *arguments.split(), "--no-browser"]) == 1 and cause in capsys.readouterr().err


def test_it_loads_neither_ray_mlflow_nor_torch():
    code = "import sys, prostaray.review.server; print({'ray', 'mlflow', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
