"""A model's files come from a loopback server that behaves as the hub can: well, silently, or gated."""

import hashlib
import http.server
import json
import socketserver
import threading
from pathlib import Path

import pytest
from encoder_support import arguments, sentences, write_table
from support import pacbayes

import pacbayes_jax
from pacbayes_jax.models._encoders.files import located

pytestmark = pytest.mark.slow  # Only the slow tests' environment has the hub's client.

COMMIT = "c0ffee" + "0" * 34
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "modules.json": b"[]", "own.py": b"code"}
WHOLE = ("config.json", "model.safetensors", "modules.json")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.asked.append(path)
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if server.silent_at and server.silent_at in path:
            # A client that has no time-out fails its test here, and does not hang it.
            self.connection.settimeout(3)
            try:
                self.connection.recv(1)
            except TimeoutError:
                server.waited_for_ever = True
            return
        if "/tree/" in path:
            listing = [{"type": "file", "path": n, "size": len(x), "oid": etag(x)} for n, x in FILES.items()]
            body = json.dumps(listing).encode()
        elif "/resolve/" not in path:
            body = json.dumps({"id": "some/model", "sha": COMMIT}).encode()
        else:
            body = FILES[path.rpartition("/")[2]]
            headers["ETag"] = etag(body)
        if server.refusal and server.refusal[0] in path:
            status, headers, body = 401, {"X-Error-Code": server.refusal[1]}, b""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def etag(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`hub.name` is a model that no other test has, since a process remembers where a model is."""
    pytest.importorskip("huggingface_hub.hf_api")
    library = pytest.importorskip("huggingface_hub")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.silent_at, server.refusal, server.waited_for_ever = [], None, None, False
        server.name, address = f"some/{etag(bytes(tmp_path))}", f"http://127.0.0.1:{server.server_address[1]}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DOWNLOAD_TIMEOUT": 5,
        }
        for name, value in settings.items():
            monkeypatch.setattr(library.constants, name, value)
        monkeypatch.setattr(library.hf_api.api, "endpoint", address)
        monkeypatch.setattr("time.sleep", lambda _: None)  # Between its retries.
        server.settings, server.library = library.constants, library
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def cached_singly(hub, names):
    """As transformers fills the cache, which leaves no list of the model's files there."""
    paths = [hub.library.hf_hub_download(hub.name, name) for name in names]
    return Path(paths[0]).parent


def refusal(name):
    with pytest.raises(ValueError, match="Cannot get the encoder") as caught:
        pacbayes_jax.fit("mlp", *sentences(), encoder=name)
    return str(caught.value)


def test_a_model_is_fetched_without_its_code(hub):
    found = located(hub.name)
    assert (found.names, found.revision) == (WHOLE, COMMIT)
    assert not any("own.py" in path for path in hub.asked)


@pytest.mark.parametrize("revision", ["", COMMIT])
def test_a_cached_model_asks_the_hub_nothing(hub, revision):
    hub.library.snapshot_download(hub.name, allow_patterns=list(WHOLE))
    hub.asked.clear()
    assert located(hub.name, revision).names == WHOLE
    assert not hub.asked


@pytest.mark.parametrize("stage", ["/api/", "/tree/"])
def test_a_silent_hub_is_given_up(hub, stage):
    hub.silent_at, hub.settings.HF_HUB_DOWNLOAD_TIMEOUT = stage, 0.1
    assert "Timeout" in refusal(hub.name)
    assert not hub.waited_for_ever


@pytest.mark.parametrize("has_listing", [False, True])
def test_a_partly_cached_model_is_refused_offline_and_completed_online(hub, has_listing):
    folder = cached_singly(hub, WHOLE[:2])
    if has_listing:
        hub.library.snapshot_download(hub.name, allow_patterns=list(WHOLE[:2]))
    hub.settings.HF_HUB_OFFLINE = True
    assert f"{folder} may hold only part of it" in refusal(hub.name)
    hub.settings.HF_HUB_OFFLINE = False
    assert located(hub.name).names == WHOLE


def test_a_hub_that_fails_half_way_leaves_no_other_encoder(hub):
    cached_singly(hub, WHOLE[:2])
    hub.refusal = ("/tree/", "")
    assert "may hold only part of it" in refusal(hub.name)


def test_a_finished_run_s_hash_vouches_for_cached_files(hub):
    certified = located(str(cached_singly(hub, WHOLE))).hash
    hub.asked.clear()
    assert located(hub.name, COMMIT, certified).hash == certified
    assert not hub.asked


@pytest.mark.parametrize(
    ("answer", "cause"), [(("/resolve/", "GatedRepo"), "it is gated"), (("/", "RepoNotFound"), "is private")]
)
def test_a_model_that_needs_an_account_says_to_log_in(hub, tmp_path, capsys, answer, cause):
    hub.refusal, (texts, labels) = answer, sentences()
    table = write_table(tmp_path / "a.csv", body=texts, label=labels)
    assert pacbayes(*arguments("text", tmp_path / "run", table, {"encoder.name": hub.name})) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert cause in message
    assert "log in with `hf auth login`" in message
