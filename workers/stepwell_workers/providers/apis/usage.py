"""What a reply says that it took: tokens in each API's way of counting, and at times a cost."""

from fractions import Fraction
from math import ceil, inf
from typing import Any

from msgspec import Struct

from stepwell_shared.money import MAX_MICROS, MICROS_PER_DOLLAR
from stepwell_shared.records.usage import Usage
from stepwell_workers.providers.parts import Spent, Tokens

_TICKS_PER_MICRO = 10_000


class _Lifetimes(Struct):
    ttl_12h_tokens: Tokens = None
    ephemeral_1h_input_tokens: Tokens = None


class _Cache(Struct):
    """The names that servers give the cache's counts, among the others or in details apart."""

    cached_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None
    prompt_cache_hit_tokens: Tokens = None  # DeepSeek
    num_cached_tokens: Tokens = None  # Mistral
    cache_write_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    cache_creation_tokens: Tokens = None  # LiteLLM
    cache_write_tokens_details: _Lifetimes | None = None
    cache_creation: _Lifetimes | None = None
    cache_creation_token_details: _Lifetimes | None = None  # LiteLLM

    @property
    def read(self) -> int:
        usual = self.cached_tokens or self.cache_read_input_tokens
        return usual or self.prompt_cache_hit_tokens or self.num_cached_tokens or 0

    @property
    def written(self) -> int:
        usual = self.cache_write_tokens or self.cache_creation_input_tokens
        return usual or self.cache_creation_tokens or 0

    @property
    def lifetimes(self) -> _Lifetimes | None:
        usual = self.cache_write_tokens_details or self.cache_creation
        return usual or self.cache_creation_token_details


class Counts(_Cache):
    """A reply's `usage`. A cost of an unknown form is passed over, and spoils no reply."""

    prompt_tokens: Tokens = None
    input_tokens: Tokens = None
    completion_tokens: Tokens = None
    output_tokens: Tokens = None
    total_tokens: Tokens = None
    prompt_tokens_details: _Cache | None = None
    input_tokens_details: _Cache | None = None
    cost: Any = None
    cost_details: Any = None
    is_byok: Any = None
    cost_in_usd_ticks: Any = None  # xAI

    def inclusive(self, keeps_cache_long: bool) -> Spent:
        """Read OpenAI's counts, whose input includes the cached tokens."""
        prompt, total = self.prompt_tokens or self.input_tokens, self.total_tokens
        output = self.output_tokens if self.completion_tokens is None else self.completion_tokens
        if not prompt or (output is None and total is None):
            return self._spent(None)
        output, (read, written) = output or 0, self._cached()
        if total == prompt + output + read + written:
            # A gateway has passed on Anthropic's counts under OpenAI's names.
            return self._spent(self._usage(prompt, output, read, written, keeps_cache_long))
        if max(read, written) <= prompt:
            # Some servers count a token as both read and written.
            written = min(written, prompt - read)
        # Gemini counts its thinking in the total alone.
        output = max(output, (total or 0) - prompt)
        fresh = max(0, prompt - read - written)
        return self._spent(self._usage(fresh, output, read, written, keeps_cache_long))

    def exclusive(self, keeps_cache_long: bool) -> Spent:
        """Read Anthropic's counts, whose input leaves out the cached tokens."""
        if self.output_tokens is None or not self.counts_a_prompt:
            return self._spent(None)
        fresh, (read, written) = self.input_tokens or 0, self._cached()
        if self.total_tokens == fresh + self.output_tokens:
            # A gateway has passed on OpenAI's counts under Anthropic's names.
            fresh = max(0, fresh - read - written)
        return self._spent(self._usage(fresh, self.output_tokens, read, written, keeps_cache_long))

    @property
    def counts_a_prompt(self) -> bool:
        return bool(self.input_tokens or any(self._cached()))

    @property
    def _details(self) -> _Cache:
        return self.prompt_tokens_details or self.input_tokens_details or self

    def _cached(self) -> tuple[int, int]:
        details = self._details
        return details.read or self.read, details.written or self.written

    def _usage(self, fresh: int, output: int, read: int, written: int, asked_long: bool) -> Usage:
        long = written if asked_long else 0
        if lifetimes := self._details.lifetimes or self.lifetimes:
            long = lifetimes.ttl_12h_tokens or lifetimes.ephemeral_1h_input_tokens or 0
        return Usage(fresh, output, read, written, min(long, written))

    def _spent(self, usage: Usage | None) -> Spent:
        cost = self._reported_micros()
        # Gateways write 0 for a cost that they don't know. OpenRouter, with `is_byok`, means it.
        if cost is None or (cost == 0 and (usage is None or self.is_byok is None)):
            return Spent(usage)
        return Spent(usage, min(ceil(cost), MAX_MICROS))

    def _reported_micros(self) -> Fraction | None:
        if self.cost is None and self.cost_in_usd_ticks is None:
            return None
        if (ticks := _amount(self.cost_in_usd_ticks)) is not None:
            return ticks / _TICKS_PER_MICRO
        dollars = [_member(self.cost, "total_cost") if isinstance(self.cost, dict) else self.cost]
        if self.is_byok is True:
            # With a key of one's own, `cost` is only the gateway's fee.
            dollars.append(_member(self.cost_details, "upstream_inference_cost"))
        amounts = [amount for amount in map(_amount, dollars) if amount is not None]
        if len(amounts) < len(dollars):
            return None
        return sum(amounts) * Fraction(MICROS_PER_DOLLAR)


def _member(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, dict) else None


def _amount(value: object) -> Fraction | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < inf:
        return None
    # To 12 places, so that a sum that was made in floats is not rounded up by its noise.
    return Fraction(str(round(value, 12)))
