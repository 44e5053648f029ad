import os
import shutil
from pathlib import Path

import pytest
from toy_models import write_patch_model, write_toy_model

ROOT = Path(__file__).parent


@pytest.fixture(scope="session")
def data():
    """The directory of real rain, road, video and bag data."""
    directory = Path(os.environ.get("DERAIN_DATA", ROOT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"no real data in {directory}; set DERAIN_DATA")
    return directory


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    return write_toy_model(tmp_path_factory.mktemp("model") / "toy.onnx")


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    """A writable copy of the files of release 65d1287, as the working directory."""
    directory = shutil.copytree(ROOT / "test" / "fixtures" / "format_1", tmp_path / "format_1")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(scope="session")
def patch_model(tmp_path_factory):
    return write_patch_model(tmp_path_factory.mktemp("model") / "patch.onnx")
