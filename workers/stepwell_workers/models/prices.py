"""What a model call cost, and the most that it could cost.

A rate in dollars for a million tokens is also micros for one token.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from math import ceil
from typing import TYPE_CHECKING, Any

import msgspec

from stepwell_shared.definitions.models import Model, ModelRequest
from stepwell_shared.errors import StepwellError, invalid_config
from stepwell_shared.records.usage import Usage
from stepwell_shared.settings import Price, Provider
from stepwell_workers.providers.api import base_url, family_of, keeps_cache_long
from stepwell_workers.providers.attachments import most_file_tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

# What providers add unseen: a chat template and a preamble, and a prompt that teaches tools.
HIDDEN_TOKENS = 512
HIDDEN_TOOL_TOKENS = 1024
HIDDEN_MESSAGE_TOKENS = 16

# Rates are kept as whole numbers of this part of a micro, so that sums are exact and quick.
_SCALE = 10**18
# Settings that change a model's rates, with the values that never raise them.
_ORDINARY = {
    "service_tier": ("auto", "default", "standard_only", "on_demand", "flex"),
    "speed": ("standard",),
    "inference_geo": ("global",),
}
_BILLED_APART = ("web_search_options", "plugins", "mcp_servers", "container", "audio")
_CLOUD_IDS: dict[str | None, str] = {"azure": "azure", "bedrock": "aws", "vertex": "google"}
_SNAPSHOT = re.compile(r"[-@](latest|0|\d{4}|\d{8}|\d{4}-\d\d-\d\d)$")


@dataclass(frozen=True)
class Rates:
    """The rates for a call of more than `above` input tokens."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    long_cache_write: int
    call: int = 0


class Pricing:
    def __init__(
        self, model: Model, now: Callable[[], Sequence[Rates]], ever: Sequence[Rates]
    ) -> None:
        self._now = now
        self._ever = ever
        self._model = model
        self._may_write_long = keeps_cache_long(model)

    def cost(self, usage: Usage) -> int:
        """Return micros, rounded up."""
        prompt = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        rates = [tier for tier in self._now() if prompt > tier.above][-1]
        return _micros(
            usage.input_tokens * rates.input
            + usage.output_tokens * rates.output
            + usage.cache_read_tokens * rates.cache_read
            + (usage.cache_write_tokens - usage.long_cache_write_tokens) * rates.cache_write
            + usage.long_cache_write_tokens * rates.long_cache_write
            + rates.call
        )

    def ceiling(self, request: ModelRequest) -> int:
        """Return micros that the call can't exceed."""
        prompt = most_prompt_tokens(self._model, request)
        return max(
            _micros(
                prompt * self._dearest_input(rates)
                + request.max_output_tokens * rates.output
                + rates.call
            )
            for rates in self._ever
            if prompt > rates.above
        )

    def _dearest_input(self, rates: Rates) -> int:
        long = rates.long_cache_write if self._may_write_long else 0
        return max(rates.input, rates.cache_read, rates.cache_write, long)


def most_prompt_tokens(model: Model, request: ModelRequest) -> int:
    """Return a count that the prompt can't exceed: no token is shorter than a byte."""
    prompt = (
        len(msgspec.json.encode((request.instructions, request.messages)))
        + HIDDEN_TOKENS
        + HIDDEN_MESSAGE_TOKENS * len(request.messages)
        + len(msgspec.json.encode(model.settings))
        + sum(most_file_tokens(model, file) for one in request.messages for file in one.files)
    )
    if request.tools or request.output_schema is not None:
        # Twice, because providers show schemas to the model in a longer form of their own.
        schemas = msgspec.json.encode((request.tools, request.output_schema))
        prompt += HIDDEN_TOOL_TOKENS + 2 * len(schemas)
    return prompt


def pricing(model: Model, provider: Provider) -> Pricing | None:
    """Return a model's prices, or None at a free provider. An unknown price is an error."""
    if provider.free:
        return None
    for name in model.settings.keys() & _BILLED_APART:
        raise invalid_config(
            f"model {model.id!r}: settings",
            f"remove {name!r}: it is billed apart from tokens, where no budget can hold it.",
        )
    if price := provider.prices.get(model.id):
        rates = [_written(price, _long_write_factor(model, provider))]
        return Pricing(model, lambda: rates, rates)
    return _published(model, provider)


def _long_write_factor(model: Model, provider: Provider) -> Fraction:
    """Return what a long cache write costs, in input tokens: Anthropic's hour, or OpenAI's 12."""
    is_claude = provider.api == "anthropic" or family_of(model) == "claude"
    return Fraction(2) if is_claude else Fraction(5, 2)


def _micros(scaled: int) -> int:
    return -(-scaled // _SCALE)


def _scaled(rate: Decimal) -> int:
    return ceil(Fraction(rate) * _SCALE)


def _written(price: Price, long_write_factor: Fraction) -> Rates:
    fresh, output = _scaled(price.input), _scaled(price.output)
    read, write = (
        fresh if rate is None else _scaled(rate) for rate in (price.cache_read, price.cache_write)
    )
    return Rates(-1, fresh, output, read, write, max(write, ceil(fresh * long_write_factor)))


def _published(model: Model, provider: Provider) -> Pricing:
    listed = _find(model, provider)
    context = {
        name: str(value)
        for name, value in model.settings.items()
        if name in _ORDINARY and value not in _ORDINARY[name]
    }
    variants = [variant for variant in listed.price_variants or () if variant.when == context]
    if context and not variants:
        raise _unpriced(model, f"with {' and '.join(context)} set")
    factor = _long_write_factor(model, provider)
    # The list has only the global endpoint's prices. The others add a tenth for Claude.
    is_regional = provider.cloud == "vertex" and provider.region != "global"
    premium = Decimal("1.1") if is_regional and provider.api == "anthropic" else Decimal(1)

    # Prices can turn on the date and the hour, so the ceiling looks at every period.
    periods = [p.prices for p in listed.prices] if isinstance(listed.prices, list) else None
    tables = [_given(prices) for prices in periods or [listed.get_prices(datetime.now(UTC))]]
    if not all({"input_mtok", "output_mtok"} <= table.keys() for table in tables):
        raise _unpriced(model, "by the token")
    tables += [table | _given(variant.prices) for table in tables for variant in variants]
    ever = [rates for table in tables for rates in _tiers(table, factor, premium)]
    if len(tables) == 1:
        return Pricing(model, lambda: ever, ever)

    def now() -> list[Rates]:
        return list(_tiers(_given(listed.get_prices(datetime.now(UTC), context)), factor, premium))

    return Pricing(model, now, ever)


def _find(model: Model, provider: Provider) -> "ModelInfo":
    from genai_prices.data_snapshot import get_snapshot  # Slow to import.

    url = base_url(model, provider)
    snapshot = get_snapshot()
    name = model.id.removeprefix("google/") if provider.cloud == "vertex" else model.id
    # A cloud may be reached at a private address, which the list would not know.
    seller = _CLOUD_IDS.get(provider.cloud)
    try:
        _, listed = snapshot.find_provider_model(name, None, seller, None if seller else str(url))
    except LookupError:
        raise _unpriced(model, f"at {url.host}") from None
    # The library matches loosely, and would sell an unknown "claude-opus-4-1-max" as its prefix.
    names = {listed.id, *_spellings(listed.match)}
    if _stem(name) not in map(_stem, names):
        raise _unpriced(model, f"at {url.host} (the nearest is {listed.id!r})")
    return listed


def _spellings(clause: Any) -> Iterator[str]:
    for member in getattr(clause, "or_", ()):
        yield from _spellings(member)
    for kind in ("equals", "starts_with", "ends_with", "contains"):
        if name := getattr(clause, kind, None):
            yield name


def _stem(name: str) -> str:
    return _SNAPSHOT.sub("", name.lower())


def _given(prices: "ModelPrice") -> dict[str, Any]:
    return {key: rate for key, rate in vars(prices).items() if rate is not None}


def _tiers(table: dict[str, Any], long_write_factor: Fraction, premium: Decimal) -> Iterator[Rates]:
    def rate(above: int, *keys: str) -> int:
        found = next((table[key] for key in keys if key in table), Decimal(0))
        if not isinstance(found, Decimal):
            found = [found.base, *(t.price for t in found.tiers if t.start <= above)][-1]
        return ceil(_scaled(found) * Fraction(premium))

    starts = {tier.start for found in table.values() for tier in getattr(found, "tiers", ())}
    for above in sorted({-1, *starts}):
        yield Rates(
            above,
            input=rate(above, "input_mtok"),
            output=max(rate(above, "output_mtok"), rate(above, "output_reasoning_mtok")),
            cache_read=rate(above, "cache_read_mtok", "input_mtok"),
            cache_write=rate(above, "cache_write_mtok", "input_mtok"),
            long_cache_write=max(
                rate(above, "cache_write_1h_mtok", "cache_write_mtok"),
                ceil(rate(above, "input_mtok") * long_write_factor),
            ),
            call=rate(above, "requests_kcount") * 1000,
        )


def _unpriced(model: Model, how: str) -> StepwellError:
    return invalid_config(
        f"model {model.id!r}",
        f"no price is known for it {how}. Check its id. If that is right, then under "
        f"[providers.{model.auth}] in stepwell.toml, add "
        f'prices."{model.id}" = {{ input = 0.25, output = 2 }} with your own dollars for a million '
        "tokens, or free = true.",
    )
