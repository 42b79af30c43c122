import pytest

from tests.sql.shop import create_shop_project, generate_tables


@pytest.fixture(scope="session")
def shop_tables():
    return generate_tables(seed=1, customer_count=300)


@pytest.fixture(scope="session")
def shop(shop_tables, tmp_path_factory):
    """A loaded project. Tests may spend its budget, and must not change its rows."""
    return create_shop_project(tmp_path_factory.mktemp("shop"), shop_tables)
