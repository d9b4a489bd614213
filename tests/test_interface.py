"""A program or plan that was written against a release must find every name that it uses."""

from tests.support.interface import public_names, released_names


def test_no_released_name_is_gone():
    today = public_names()
    gone = [
        f"{name}, among the {place}"
        for place, names in released_names().items()
        for name in names
        if name not in today.get(place, ())
    ]
    assert gone == []
