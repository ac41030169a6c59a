"""The tokens that model calls took."""

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True):
    """The tokens of one model call or of many. The first four counts don't overlap."""

    input_tokens: int = 0
    """Tokens sent, leaving out those read from the prompt cache or written to it."""
    output_tokens: int = 0
    """Tokens that the model wrote."""
    cache_read_tokens: int = 0
    """Input tokens read from the provider's prompt cache."""
    cache_write_tokens: int = 0
    """Input tokens written to the provider's prompt cache."""
    long_cache_write_tokens: int = 0
    """The part of `cache_write_tokens` that is kept for an hour or more, at a higher rate."""

    @property
    def total_tokens(self) -> int:
        """All the tokens that were sent and written."""
        cached = self.cache_read_tokens + self.cache_write_tokens
        return self.input_tokens + cached + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.long_cache_write_tokens + other.long_cache_write_tokens,
        )
