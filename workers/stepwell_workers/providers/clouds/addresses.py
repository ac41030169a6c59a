"""Where each API is: at its maker, or in a cloud."""

from stepwell_shared.settings import Provider

_VERTEX_PATHS = {
    "anthropic": "publishers/anthropic",
    "openai-chat": "endpoints/openapi",
    "openai-responses": "publishers/openai/v1",
}


def default_base_url(provider: Provider) -> str:
    is_anthropic, region = provider.api == "anthropic", provider.region
    if provider.cloud == "bedrock":
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    if provider.cloud != "vertex":
        return f"https://api.{'anthropic' if is_anthropic else 'openai'}.com/v1"
    if region == "global":
        return "https://aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"


def path_at_a_host(provider: Provider, host: str) -> str:
    """Return where a cloud has the API. Its console gives an endpoint as a host alone."""
    if provider.cloud == "vertex":
        return "/v1"
    if provider.api == "anthropic":
        return "/anthropic"
    return "/v1" if "bedrock-mantle" in host else "/openai/v1"


def vertex_path(provider: Provider) -> str:
    """Return what follows the base URL at Vertex AI, before the API's own path."""
    return f"/projects/{provider.project}/locations/{provider.region}/{_VERTEX_PATHS[provider.api]}"
