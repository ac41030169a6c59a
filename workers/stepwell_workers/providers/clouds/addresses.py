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
        path = "anthropic" if is_anthropic else "openai/v1"
        return f"https://bedrock-runtime.{region}.amazonaws.com/{path}"
    if provider.cloud != "vertex":
        return f"https://api.{'anthropic' if is_anthropic else 'openai'}.com/v1"
    if region == "global":
        return "https://aiplatform.googleapis.com/v1"
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{region}-aiplatform.googleapis.com/v1"


def vertex_path(provider: Provider) -> str:
    """Return what follows the base URL at Vertex AI, before the API's own path."""
    return f"/projects/{provider.project}/locations/{provider.region}/{_VERTEX_PATHS[provider.api]}"
