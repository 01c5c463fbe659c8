import json

import pytest

from tests.interface.surface import RELEASED, breaks, whole_surface


def test_what_was_released_is_still_called_the_same_way():
    current = whole_surface()
    broken = {
        name: found
        for name, released in json.loads(RELEASED.read_text()).items()
        if (found := breaks(released, current[name]) if name in current else "is gone")
    }
    assert broken == {}


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ("x lam=1 new=0 * seed=0 other=0", ""),
        ("x lam=1 seed=0 *", ""),
        ("x=None lam=1 * seed=0", ""),
        ("x lam * seed=0", "lam lam=1"),
        ("x * lam=1 seed=0", "lam=1"),
        ("x lam=1 * seed=1", "seed=0"),
        ("x lam=1 * seed=0 new", "new"),
    ],
)
def test_additions_pass_and_changes_do_not(current, expected):
    assert breaks(["x", "lam=1", "*", "seed=0"], current.split()) == expected.split()
