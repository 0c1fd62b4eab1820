"""Python fills in the C code's structs by the names of their fields."""

import re
from pathlib import Path

import pytest

from minigraph.native import structs

C = re.sub(r"//.*", "", "".join(path.read_text() for path in Path(structs.__file__).parent.glob("*.[ch]")))
FIELDS = {
    name: re.findall(r"(\w+)[,;]", fields)
    for fields, name in re.findall(r"typedef struct \w* ?\{(.*?)\} (\w+);", C, re.S)
}
MIRRORS = [
    x for x in vars(structs).values() if isinstance(x, type) and issubclass(x, tuple) and x is not structs.Address
]


@pytest.mark.parametrize("mirror", MIRRORS)
def test_the_fields_are_those_of_the_c_struct(mirror):
    assert list(mirror._fields) == FIELDS[mirror.__name__]
