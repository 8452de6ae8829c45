"""Train tonight's model on a shared cluster, and publish it if it scores well enough.

Start a cluster with `distrf scheduler --state-dir jobs` and `distrf worker 127.0.0.1:8786`. Then
run this from cron, or as a task of Airflow:

    0 2 * * *  python nightly.py s3://lake/customers --target churned --folder s3://lake/models

It is safe to run again. While tonight's job is queued or running, a second run waits for that job.
"""

import argparse
import datetime
import sys

import distrf

LEAST_AUC = 0.7
MOST_HOURS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="CSV or Parquet, which the workers can reach")
    parser.add_argument("--target", required=True, help="the column of classes")
    parser.add_argument("--folder", required=True, help="of the models")
    parser.add_argument("--scheduler", default="127.0.0.1:8786")
    given = parser.parse_args()

    name = f"{given.target}-{datetime.date.today()}"
    job = distrf.submit(
        distrf.RandomForestClassifier(n_estimators=200, min_samples_leaf=5, random_state=0),
        given.data,
        target=given.target,
        output=f"{given.folder}/{name}.distrf",
        holdout=0.2,
        name=name,
        priority=-1,  # people who are waiting for their jobs go first
        client=given.scheduler,
    )
    print(f"Job {job.id}; `distrf jobs status {name}` shows it from any host", flush=True)

    # This process may end here. `distrf.get_job(name)` finds the job again.
    try:
        model = job.result(timeout=MOST_HOURS * 3600)
    except TimeoutError:
        job.cancel()
        raise
    finally:
        print(job.logs())

    auc = job.status().scores["holdout"]["auc"]
    if auc is None or auc < LEAST_AUC:
        sys.exit(f"The AUC is {auc}, and {LEAST_AUC} is needed, so the model stays as it was.")
    model.save(f"{given.folder}/current.distrf")
    print(f"Published {model.forest_.fingerprint()}, with an AUC of {auc:.3f}")


if __name__ == "__main__":
    main()
