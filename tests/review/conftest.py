from tests.jobs.conftest import model, segment  # noqa: F401
