pytest_plugins = ["tests.support.building", "tests.support.service"]
