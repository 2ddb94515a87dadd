"""The nightly re-index as an Airflow 3 DAG. cbir-dist keeps its own virtual environment."""

import json
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG(
    "cbir_reindex",
    schedule="17 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,  # one run brings the index up to date, however many were missed
    max_active_runs=1,
) as dag:
    BashOperator(
        task_id="reindex",
        bash_command="/opt/cbir/bin/cbir job /srv/cbir/reindex.toml",
        output_processor=json.loads,  # the last line is the report, which becomes the XCom
        retries=2,  # a retry keeps the finished partitions
        retry_delay=timedelta(minutes=15),
        execution_timeout=timedelta(hours=6),
    )
