"""The files that the tests of `train`, `evaluate` and `info` start from."""

from tests.problems import FEATURES, customers

ROWS = customers()
LABELS = "train labels.parquet --target label --output model --n-estimators 8"
AMOUNTS = "train amounts.parquet --target amount --output model --n-estimators 8"


def write_tables(folder):
    ROWS[[*FEATURES, "label"]].to_parquet(folder / "labels.parquet", row_group_size=100)
    ROWS[[*FEATURES, "amount"]].to_parquet(folder / "amounts.parquet")
    (folder / "counts").mkdir()
    for part in range(12):
        own = ROWS[[*FEATURES, "count"]][50 * part : 50 * part + 50]
        own.to_parquet(folder / "counts" / f"part.{part}.parquet")
