"""A model's settings and its provider's headers, checked as the worker starts."""

from stepwell_shared.errors import invalid_config
from stepwell_workers.providers.api import Api
from stepwell_workers.providers.apis.anthropic import API_VERSION, SAMPLING, Anthropic

LEAST_THINKING_BUDGET = 1024

_RESERVED_HEADERS = ("authorization", "x-api-key", "content-length", "transfer-encoding")
# Each of these would break the loop, or let a call cost more than was reserved for it.
_RESERVED = {
    "the output cap is Limits(max_output_tokens=)": (
        *("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"),
        *("n_predict", "generation_config", "generationConfig"),
    ),
    "a call is priced for one completion": ("n", "n_cmpl", "best_of", "prediction"),
    "name the model, and any others in fallbacks=": ("model", "models", "fallbacks"),
    "give the agent instructions=": ("system", "instructions", "prompt"),
    "give the agent tools=": ("tools", "functions"),
    "give the agent stream=": ("stream", "stream_options", "background"),
    "Stepwell keeps the conversation": (
        *("messages", "input", "previous_response_id", "conversation"),
    ),
}


def check_settings(api: Api) -> None:
    model = api.model
    for cure, names in _RESERVED.items():
        for name in model.settings.keys() & names:
            raise invalid_config(_place(api), f"remove {name!r}: {cure}.")
    for name in api.provider.headers:
        if name.lower() in _RESERVED_HEADERS:
            raise invalid_config(
                f"providers.{model.auth}.headers",
                f"remove {name!r}, which Stepwell sets. A key belongs in api_key_env.",
            )
    if isinstance(api, Anthropic) and api.family == "claude":
        for name in sorted(model.settings.keys() & SAMPLING):
            if api.claude_version >= (4, 7):
                why = 'Claude refuses it from 4.7 on. Try {"output_config": {"effort": "low"}}'
                raise invalid_config(_place(api), f"remove {name!r}: {why}.")
            if api.version >= API_VERSION:
                why = f"or the header anthropic-version: version {api.version} refuses it"
                raise invalid_config(_place(api), f"remove {name!r}, {why}.")


def check_thinking_budget(api: Api, max_output_tokens: int) -> None:
    match api.model.settings:
        case {"thinking": {"budget_tokens": int(budget)}} if api.family == "claude":
            if not LEAST_THINKING_BUDGET <= budget < max_output_tokens:
                raise invalid_config(
                    _place(api),
                    f"thinking.budget_tokens must be at least {LEAST_THINKING_BUDGET:,}, and below "
                    f"Limits.max_output_tokens, which is {max_output_tokens:,}. Change either.",
                )


def _place(api: Api) -> str:
    return f"model {api.model.id!r}: settings"
