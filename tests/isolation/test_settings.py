import pytest

from packhouse_shared.errors import InputError
from packhouse_shared.settings.worker import WorkerSettings


@pytest.mark.parametrize(
    ("text", "size"),
    [("8 GiB", 8 << 30), ("8Gi", 8 << 30), ("1.5gb", 15 * 10**8), (" 500M\r", 5 * 10**8), ("", 16 * 10**9)],
)
def test_sizes_read_as_people_write_them(monkeypatch, text, size):
    monkeypatch.setenv("PACKHOUSE_JOB_MEMORY", text)
    assert WorkerSettings().job_memory == size


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("JOB_MEMORY", "1,5 GB"),
        ("JOB_DISK", "0 MB"),
        ("JOB_SECONDS", "nan"),
        ("ALLOW_UNSANDBOXED", "hunter2"),
    ],
)
def test_a_wrong_value_names_its_variable_and_is_not_repeated(monkeypatch, name, text):
    monkeypatch.setenv(f"PACKHOUSE_{name}", text)
    with pytest.raises(InputError, match=f"^PACKHOUSE_{name}: ") as caught:
        WorkerSettings()
    assert text not in str(caught.value)
