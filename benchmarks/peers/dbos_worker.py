"""Pydantic AI on DBOS: a worker that takes runs from a DBOS queue."""

import asyncio

import uvloop
from dbos import DBOS
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers import pipe
from benchmarks.peers.dbos_producer import APPLICATION, POLLING, QUEUE
from benchmarks.workload import ADDEND, INSTRUCTIONS, PIPELINE_CALLS

DBOS(
    config={
        "name": APPLICATION,
        "system_database_url": pipe.POSTGRES_URL,
        "log_level": "WARNING",
        "max_executor_threads": 4,  # They only talk to PostgreSQL; no cap, the default, is slower.
    }
)


@DBOS.step()
async def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


openai = AsyncOpenAI(
    base_url=pipe.MODEL_URL,
    api_key="none",
    timeout=pipe.MODEL_TIMEOUT,
    http_client=DefaultAioHttpClient(),
)
agent = Agent(
    OpenAIChatModel("stand-in", provider=OpenAIProvider(openai_client=openai)),
    name="adder",
    instructions=INSTRUCTIONS,
    tools=[add],
    capabilities=[DBOSDurability()],
)


@DBOS.workflow(name="adder")
async def run(prompt: str) -> str:
    return (await agent.run(prompt)).output


@DBOS.workflow(name="pipeline")
async def pipeline(total: int) -> int:
    for _ in range(PIPELINE_CALLS):
        total = await add(total, ADDEND)
    return total


async def main() -> None:
    DBOS.launch()
    await DBOS.register_queue_async(QUEUE, polling_interval_sec=POLLING)
    pipe.ready()
    await asyncio.Event().wait()


if __name__ == "__main__":
    pipe.keep_to_one_core()
    uvloop.run(main())
