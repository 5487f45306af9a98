import pytest

from warpup import doctor


@pytest.mark.parametrize(
    ("topic", "setting"), [("Model", "WARPUP_MODEL"), ("Chat model", "WARPUP_CHAT_MODEL")]
)
def test_each_model_is_looked_for_where_its_setting_says(topic, setting, tmp_path, monkeypatch):
    monkeypatch.setenv(setting, "nobody/nothing")
    with pytest.raises(doctor.Absent, match=f"will be downloaded .* set {setting} to"):
        doctor.CHECKS[topic]()
    monkeypatch.setenv(setting, str(tmp_path))
    with pytest.raises(RuntimeError, match=f"{setting} names the folder .* no config"):
        doctor.CHECKS[topic]()
    (tmp_path / "config.json").touch()
    assert doctor.CHECKS[topic]() == f"{tmp_path} is on this machine."


def test_the_browser_that_it_advises_is_one_that_it_finds(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "find_spec", lambda name: object())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(doctor.Absent, match="apt-get install") as advice:
        doctor.CHECKS["Site"]()
    (tmp_path / str(advice.value).split()[-1]).touch(0o755)
    assert doctor.CHECKS["Site"]() == "It can be built and tested."
