from typing import Any

import pytest

from stepwell_shared.values import BadValue, Shape


class Row:
    def __repr__(self):
        return "a secret"


@pytest.mark.parametrize(
    ("kind", "value"), [(Any, Row()), (list, [Row()]), (dict[str, Any], {"rows": [Row()]})]
)
def test_an_object_that_is_not_json_is_named_by_its_type_alone(kind, value):
    with pytest.raises(BadValue, match=r"the type \S+\.Row is not JSON") as refused:
        Shape(kind).dump(value)
    assert "secret" not in str(refused.value)
