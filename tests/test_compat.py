from importlib import import_module

import pytest

from patternbench.compat import MOVED, RENAMED


@pytest.mark.parametrize("new", MOVED)
def test_an_earlier_module_gives_the_objects_of_the_one_that_replaced_it(new):
    current = import_module(f"patternbench.{new}")
    names = [name for name, value in vars(current).items() if name[0] != "_" and callable(value)]
    assert names
    for old in MOVED[new].split():
        earlier = import_module(f"patternbench.{old}")
        # `catalog.builtin` is a module of its own.
        same = {
            name: name for name in names if (old, name) != ("catalog", "builtin")
        } | RENAMED.get(old, {})
        assert all(getattr(earlier, was) is getattr(current, now) for was, now in same.items())


def test_a_name_that_never_existed_is_an_import_error():
    with pytest.raises(ImportError):
        from patternbench.catalog.suites import nothing  # noqa: F401
    with pytest.raises(ImportError):
        import_module("patternbench.catalog.nothing")
