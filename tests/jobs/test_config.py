import pytest

from cbir_dist.api.job_config import load_config
from cbir_dist.errors import UsageError


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "job.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(file)

    return load


def test_relative_paths_start_at_the_file(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    config = load('index = "index"\nsources = ["../a b", "/c", "~/d", "s3://e/f/"]')
    assert config.index == f"{tmp_path}/index"
    assert config.sources == (f"{tmp_path.parent}/a b", "/c", "/home/ada/d", "s3://e/f")


def test_a_file_saved_on_windows(load, tmp_path):
    config = load('\ufeff# photos\r\nindex = "é"\r\n[vacuum]\r\n')
    assert (config.index, config.vacuum.keep_days) == (f"{tmp_path}/é", 7)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "missing required field `index`"),
        ('index = ""', "length >= 1 - at `index`"),
        ('index = "i"\nsource = ["a"]', "unknown field `source`; the keys are index, sources,"),
        ('index = "i"\nallow_removal = true', "unknown field `allow_removal`"),
        ('index = "i"\nsources = "a"', "Expected `array`, got `str` - at `sources`"),
        ('index = "i"\nworkers = "2"', "Expected `int`, got `str` - at `workers`"),
        ('index = "i"\nworkers = true', "Expected `int`, got `bool` - at `workers`"),
        ('index = "i"\nrefit = "always"', "'always' - at `refit`"),
        ('index = "i"\nvacuum = true', "Expected `table`, got `bool` - at `vacuum`"),
        ('index = "i"\n[vacuum]\nworkers = 2', "`workers` - at `vacuum`; the keys are keep_days"),
        ('index = "i"\n[vacuum]\nkeep_days = 0', ">= 1.0 - at `vacuum.keep_days`"),
        ('index = "i"\n[vacuum]\nkeep_days = nan', "at `vacuum.keep_days`"),
        ('index = "i\\u0000"', "at `index`"),
        ('index = "i"\nindex = "j"\n', "not valid TOML.*line 2"),
        ('index = "i"'.encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 1_000_001, "over 1 MB", id="large"),
    ],
)
def test_a_mistake_is_named(load, content, message):
    with pytest.raises(UsageError, match=f"job.toml.*{message}"):
        load(content)
