"""Every model that the project suggests is current and priced, and takes its suggested settings."""

import ast
import re
import tomllib
from typing import get_args

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model as ClaudeModel
from openai.types import ChatModel

from stepwell import Model
from stepwell.cli.project.init import TEMPLATES
from stepwell_shared.settings import Settings, load_settings
from stepwell_workers.models.prices import pricing
from tests.support.fleet import REPOSITORY
from tests.support.provider_server import ProviderServer, Reply
from tests.workers.providers.sdk_types import check_request
from tests.workers.providers.wire import call, model

FOLDERS = ("docs", "examples", "stepwell", "shared")
FILES = [REPOSITORY / "README.md"] + [
    file
    for folder in FOLDERS
    for file in sorted((REPOSITORY / folder).rglob("*"))
    if file.suffix in (".md", ".py", ".toml")
]
TEXTS = [file.read_text() for file in FILES]
# OpenAI's package lists a model until its last day, and marks none.
CURRENT = {
    "anthropic": set(get_args(get_args(ClaudeModel)[0])) - DEPRECATED_MODELS.keys(),
    "openai": {name for name in get_args(ChatModel) if not re.match(r"gpt-[34]", name)},
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_each_model_that_is_named_is_current_and_priced():
    named = set(re.findall(r"\b(?:claude-[a-z]+-|gpt-)\d[\w.-]*\w", " ".join(TEXTS)))
    assert len(named) >= 2
    for name in named:
        alias = "anthropic" if name.startswith("claude") else "openai"
        assert name in CURRENT[alias]
        assert pricing(Model(name, auth=alias), Settings(providers={}).providers[alias])


def test_each_model_has_a_price_at_the_provider_that_its_page_gives_it():
    priced = set()
    for text in TEXTS:
        tables = [tomllib.loads(block).get("providers", {}) for block in blocks(text, "toml")]
        written = {alias: table for block in tables for alias, table in block.items()}
        providers = Settings(providers=written).providers
        for name, alias in re.findall(r'(?:model=|Model\()\s*"([^"]+)",\s*auth="(\w+)"', text):
            if alias != "local" and pricing(Model(name, auth=alias), providers[alias]):
                priced.add(alias)
    assert priced >= {"anthropic", "openai", "azure", "bedrock", "vertex"}


def suggested_settings():
    code = [block for text in TEXTS for block in blocks(text, "python") if "settings=" in block]
    for node in (node for block in code for node in ast.walk(ast.parse(block))):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Model":
            options = {one.arg: ast.literal_eval(one.value) for one in node.keywords}
            if "settings" in options:
                yield node.args[0].value, options["auth"], options["settings"]


def test_each_suggested_setting_loads_and_fits_the_provider_s_own_types():
    suggested = list(suggested_settings())
    assert {alias for _, alias, _ in suggested} == {"anthropic", "openai"}
    with ProviderServer() as server:
        for name, alias, settings in suggested:
            provider = Settings(providers={}).providers[alias]
            assert pricing(Model(name, auth=alias, settings=settings), provider)
            call(model(server, provider.api, Reply("Hi"), id=name, settings=settings))
            check_request(server.requests(name)[0])


@pytest.mark.parametrize("template", ["starter", "support_desk"])
def test_a_new_project_has_the_prompt_cache_on(template):
    assert load_settings(TEMPLATES / template).providers["anthropic"].prompt_cache
