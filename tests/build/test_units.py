import pytest

from packhouse_shared.units import parse_size, size_text


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (999, "999 B"), (1000, "1 kB"), (999_990, "1 MB"), (-1500, "-1.5 kB"), (4 * 10**12, "4 TB")],
)
def test_a_size_is_written_with_the_prefix_that_fits(size, text):
    assert size_text(size) == text


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("500000", 500_000), ("10 B", 10), ("70\xa0MB", 70 * 10**6), (" 500m\r", 500 * 10**6),
        ("1.5GiB", 3 << 29), ("8Gi", 8 << 30), ("4.35 kB", 4350),
        ("", None), ("1,5 GB", None), ("-1 MB", None), ("70 megs", None), ("1 iB", None), ("9" * 400, None),
    ],
)  # fmt: skip
def test_a_size_is_read_as_people_type_it(text, size):
    assert parse_size(text) == size
