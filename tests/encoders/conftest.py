import encoder_support
import pytest


@pytest.fixture(autouse=True)
def feature_cache(tmp_path, monkeypatch):
    """Each test starts with an empty cache, and with encoders that have seen nothing."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(encoder_support, "seen", [])
    monkeypatch.setitem(encoder_support.weights, "gain", 1.0)
    return tmp_path / "cache" / "pacbayes_jax" / "features"
