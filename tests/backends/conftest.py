import pytest


@pytest.fixture(scope="module")
def dask(cluster):
    with cluster.client() as client:
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("files")
