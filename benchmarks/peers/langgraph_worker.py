"""LangGraph with its PostgreSQL checkpointer. It has no queue, so it calls its own runs."""

import asyncio
from contextlib import AsyncExitStack
from itertools import cycle
from uuid import uuid4

import uvloop
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import DefaultAioHttpClient

from benchmarks.peers import pipe
from benchmarks.workload import INSTRUCTIONS

# A checkpointer does one write at a time, even on a pool, so runs are dealt among several.
CHECKPOINTERS = 8


@tool
async def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


model = ChatOpenAI(
    model="stand-in",
    base_url=pipe.MODEL_URL,
    api_key="none",
    timeout=pipe.MODEL_TIMEOUT,
    http_socket_options=(),
    http_async_client=DefaultAioHttpClient(),
).bind_tools([add])


async def call_model(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke([SystemMessage(INSTRUCTIONS), *state["messages"]])]}


async def route(state: MessagesState) -> str:
    # Async, or LangGraph would send each decision to a thread.
    return tools_condition(state)


async def run(graph: CompiledStateGraph, prompt: str) -> str:
    thread = {"configurable": {"thread_id": str(uuid4())}}
    state = await graph.ainvoke({"messages": [HumanMessage(prompt)]}, thread, durability="sync")
    return state["messages"][-1].content


async def main() -> None:
    loop = StateGraph(MessagesState)
    loop.add_node("model", call_model).add_node("tools", ToolNode([add]))
    loop.add_edge(START, "model").add_conditional_edges("model", route).add_edge("tools", "model")
    async with AsyncExitStack() as stack:
        savers = [
            await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(pipe.POSTGRES_URL))
            for _ in range(CHECKPOINTERS)
        ]
        await savers[0].setup()
        graphs = cycle([loop.compile(checkpointer=saver) for saver in savers])
        pipe.ready()
        for prompts in pipe.batches():
            pipe.send(await asyncio.gather(*(run(next(graphs), text) for text in prompts)))


if __name__ == "__main__":
    pipe.keep_to_one_core()
    uvloop.run(main())
