import os

from cuwheels.fetch.settings import package_index, share_settings


def test_pips_settings_reach_every_client(tmp_path, monkeypatch):
    config = tmp_path / "pip.conf"
    config.write_text("[global]\nindex-url = http://pip\ncert = /ca.pem\nproxy = http://proxy\n")
    (tmp_path / "uv.toml").touch()
    settings = {"PIP_CONFIG_FILE": str(config), "UV_CONFIG_FILE": str(tmp_path / "uv.toml")}
    monkeypatch.setattr(os, "environ", settings)
    share_settings()
    assert package_index() == "http://pip"
    assert settings["SSL_CERT_FILE"] == "/ca.pem"
    assert settings["GIT_SSL_CAINFO"] == "/ca.pem"
    assert settings["https_proxy"] == "http://proxy"

    (tmp_path / "uv.toml").write_text('[[index]]\nurl = "http://uv"\ndefault = true\n')
    assert package_index() == "http://uv"
