"""What a run's model is offered, and the models that functions choose. Each cache is bounded."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from stepwell_shared.definitions.models import Model, ToolSpec, key_of
from stepwell_workers.models.backends import Backend, with_key

MOST_KEPT = 256
_NO_KEY_YET = "-"
_OPTIONS = [one for one in fields(Model) if one.name != "api_key"]


class Offered:
    """An agent's tools. A provider's request is cached by the identity of their sequence."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self.specs = specs
        self.without = lru_cache(MOST_KEPT)(self._without)

    def _without(self, hidden: frozenset[str]) -> Sequence[ToolSpec]:
        return tuple(one for one in self.specs if one.name not in hidden) if hidden else self.specs


class Ready(NamedTuple):
    """A model, and the tools in the form that it takes."""

    backend: Backend
    offered: Offered


class ChosenModels:
    """Opens each model once for all the keys that come with it, and keeps none of those."""

    def __init__(self, open: Callable[[Model], Ready]) -> None:
        self._open = open
        self._kept = lru_cache(MOST_KEPT)(self._open_as_written)

    def ready(self, model: Model) -> Ready:
        key = key_of(model)
        written = {one.name: getattr(model, one.name) for one in _OPTIONS}
        ready = self._kept(msgspec.json.encode(written), bool(key))
        return Ready(with_key(ready.backend, key), ready.offered) if key else ready

    def _open_as_written(self, written: bytes, has_a_key: bool) -> Ready:
        options: dict[str, Any] = msgspec.json.decode(written)
        return self._open(Model(**options, api_key=_NO_KEY_YET if has_a_key else None))
