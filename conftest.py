import pytest


@pytest.fixture(autouse=True)
def examples_write_elsewhere(request):
    """The docstrings' examples make run folders."""
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch, folder = map(request.getfixturevalue, ("monkeypatch", "tmp_path"))
        monkeypatch.chdir(folder)
        monkeypatch.setenv("DEPTHJAX_CACHE", str(folder.parent / "depthjax-cache"))
