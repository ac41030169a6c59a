"""Pydantic AI on DBOS: the producer, apart from the worker so that its CPU isn't counted."""

import sqlalchemy
from dbos import DBOSClient, EnqueueOptions

from benchmarks.peers import pipe

APPLICATION = "bench"
QUEUE = "runs"
POLLING = 0.01


def main() -> None:
    engine = sqlalchemy.create_engine(pipe.POSTGRES_URL.replace("://", "+psycopg://"))
    client = DBOSClient(system_database_url=pipe.POSTGRES_URL)
    pipe.ready()
    for prompts in pipe.batches():
        workflow = "adder" if isinstance(prompts[0], str) else "pipeline"
        options = EnqueueOptions(workflow_name=workflow, queue_name=QUEUE)
        # One commit for the batch, as Stepwell has with submit_many.
        with engine.begin() as transaction:
            runs = [client.enqueue_in_transaction(transaction, options, text) for text in prompts]
        pipe.send([run.get_result(polling_interval_sec=POLLING) for run in runs])


if __name__ == "__main__":
    main()
