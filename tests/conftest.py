import functools
import http.server
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Compiling is most of the suite's time, so its processes share their compiled code. xdist's inherit this.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _compiled = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _compiled.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

# The hub's client reads its cache's place once, so that is fixed before any test moves the user's cache.
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser())
)
# xdist's workers inherit what is set here, so the user's own choice is kept under another name.
_WAS_OFFLINE = os.environ.setdefault("HF_HUB_WAS_OFFLINE", os.environ.get("HF_HUB_OFFLINE", "0"))
ONLINE = os.environ | {"HF_HUB_OFFLINE": _WAS_OFFLINE}
os.environ["HF_HUB_OFFLINE"] = "1"

REAL_DATA = Path(os.environ.get("PACBAYES_DATA_DIR") or Path(__file__).parents[2] / "shared" / "data")


@pytest.fixture(autouse=True, scope="session")
def offline(tmp_path_factory):
    """Downloads go to a loopback port that refuses them, and no test may look up any other host."""
    resolve = socket.getaddrinfo
    strays = []

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            strays.append(host)
            raise OSError(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        patch.setenv("PACBAYES_DATA_MIRROR", f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.delenv("PACBAYES_DATA_DIR", raising=False)
        patch.setattr(socket, "getaddrinfo", loopback_only)
        yield
    assert not strays


@pytest.fixture
def real_data():
    """The folder of real data sets, if it has the subfolder that is asked for."""

    def root_with(subfolder):
        if not (REAL_DATA / subfolder).is_dir():
            pytest.skip(f"needs the real files: set PACBAYES_DATA_DIR to a folder that holds {subfolder}/")
        return REAL_DATA

    return root_with


@pytest.fixture(scope="session")
def real_model():
    """Fetches a model from the Hugging Face hub. That is the one download, and another process makes it."""

    @functools.cache
    def fetched(name):
        code = f"from pacbayes_jax.models._encoders.files import located; located({name!r})"
        done = subprocess.run([sys.executable, "-c", code], env=ONLINE, capture_output=True, text=True)
        if "Cannot get the encoder" in done.stderr:
            pytest.skip(f"needs {name}, which the hub did not supply")
        assert not done.returncode, done.stderr
        return name

    return fetched


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a loopback server offers as the download mirror."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("PACBAYES_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()
