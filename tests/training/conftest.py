import pytest


@pytest.fixture(params=["here", "cluster"])
def where(request):
    """The parameter that has a fit run in this process, or on the shared cluster."""
    return {"client": request.getfixturevalue("client") if request.param == "cluster" else None}
