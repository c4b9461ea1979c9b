import pytest


@pytest.fixture(autouse=True, scope="module")
def no_drawing():
    """Charts would cost more than these runs do. The contract test draws them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainshed.report.page.png", lambda charts: b"")
        yield
