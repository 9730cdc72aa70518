"""The command on Parquet files. LACUNA_COMMAND names a `lacuna` that was built with LACUNA_WITH_PARQUET."""

import datetime
import decimal
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 6000
TRAIN = ("--label", "clicked", "--epochs", "1", "--threads", "2")
MPIRUN = ("mpirun", "--oversubscribe", "--allow-run-as-root", "-np")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LACUNA_COMMAND", os.path.abspath(os.environ["LACUNA_COMMAND"]))
    monkeypatch.chdir(tmp_path)


def run(*arguments: str, launcher: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
    command = [*launcher, os.environ["LACUNA_COMMAND"], *arguments]
    return subprocess.run(command, capture_output=True, errors="replace", timeout=120, check=False)


def output_of(*arguments: str, launcher: Sequence[str] = ()) -> str:
    result = run(*arguments, launcher=launcher)
    assert result.returncode == 0, result.stderr
    return result.stdout


def error_of(*arguments: str) -> str:
    result = run(*arguments)
    assert result.returncode == 1, result.stderr
    return result.stderr


def trained(*arguments: str, launcher: Sequence[str] = ()) -> bytes:
    output_of("train", *arguments, "--out", "model", launcher=launcher)
    return Path("model").read_bytes()


def clicks() -> pa.Table:
    random = np.random.default_rng(0)
    users = random.integers(0, 200, ROWS)
    start = datetime.datetime(2024, 1, 1)
    return pa.table(
        {
            "user": users,
            "city": pa.array([f"city, number {user % 23}" for user in users]).dictionary_encode(),
            "clicked": random.random(ROWS) < users / 200,
            "age": pa.array(20.0 + users % 50, mask=users % 9 == 0),
            "score": random.normal(size=ROWS).astype(np.float32),
            "price": [decimal.Decimal(int(cents)).scaleb(-2) for cents in random.integers(-999, 999, ROWS)],
            "at": [start + datetime.timedelta(hours=int(hours)) for hours in random.integers(0, 99, ROWS)],
            "tags": [[f"t{(user + i) % 31}" for i in range(user % 4)] for user in users],
        }
    )


def write_csv(table: pa.Table, path: str) -> None:
    frame = table.to_pandas()
    frame["tags"] = frame["tags"].map("|".join)
    frame.to_csv(path, index=False)


def test_a_file_gives_the_model_and_the_predictions_of_its_csv() -> None:
    table = clicks()
    write_csv(table, "clicks.csv")
    # A struct has several columns in the file, so those after it have other positions there.
    nested = pa.array([{"a": 1, "b": "x"}] * ROWS)
    pq.write_table(table.add_column(1, "nested", nested), "clicks.parquet", row_group_size=1700)
    assert trained("clicks.parquet", *TRAIN, "--ignore", "nested") == trained("clicks.csv", *TRAIN, "--multi", "tags")
    predictions = output_of("predict", "model", "clicks.parquet")
    assert len(predictions.splitlines()) == 1 + ROWS
    assert predictions == output_of("predict", "model", "clicks.csv")
    assert 'clicks.parquet: column "nested" has a type that cannot' in error_of("train", "clicks.parquet", *TRAIN)


def test_a_folder_is_read_as_its_parts_joined() -> None:
    table = clicks()
    Path("parts/day=2").mkdir(parents=True)
    Path("parts/_SUCCESS").touch()
    Path("parts/.a.parquet.crc").write_bytes(b"crc\0")
    pq.write_table(table.slice(0, 0), "parts/a.parquet")
    pq.write_table(table.slice(0, 4000), "parts/b.parquet", compression="zstd")
    pq.write_table(table.slice(4000).select(table.column_names[::-1]), "parts/day=2/c")
    pq.write_table(table, "whole.parquet")
    assert trained("parts", *TRAIN) == trained("whole.parquet", *TRAIN)


def test_the_index_that_pandas_saves_is_no_feature() -> None:
    frame = clicks().to_pandas().query("user > 50")
    frame.to_parquet("with_index.parquet")
    frame.to_parquet("without.parquet", index=False)
    assert "__index_level_0__" in pq.read_schema("with_index.parquet").names
    assert trained("with_index.parquet", *TRAIN) == trained("without.parquet", *TRAIN)


def test_a_stream_gives_the_model_of_its_csv() -> None:
    write_csv(clicks(), "clicks.csv")
    pq.write_table(clicks(), "clicks.parquet", row_group_size=1000)
    stream = ("--label", "clicked", "--stream")
    assert trained("clicks.parquet", *stream) == trained("clicks.csv", *stream, "--multi", "tags")


def test_ranks_share_the_rows_wherever_the_row_groups_end() -> None:
    pq.write_table(clicks(), "clicks.parquet", row_group_size=2500)

    def predictions(launcher: Sequence[str]) -> list[float]:
        trained("clicks.parquet", *TRAIN, launcher=launcher)
        return [float(line) for line in output_of("predict", "model", "clicks.parquet").splitlines()[1:]]

    assert predictions((*MPIRUN, "3")) == pytest.approx(predictions(()), abs=1e-4)


def test_a_map_column_gives_the_model_of_libsvm() -> None:
    rows = [[(i % 7, 0.5), (10 + i % 3, float(i))] for i in range(50)]
    labels = [i % 2 for i in range(50)]
    lines = (
        f"{y} " + " ".join(f"{index}:{value}" for index, value in row) for y, row in zip(labels, rows, strict=True)
    )
    Path("rows.svm").write_text("\n".join(lines))
    pq.write_table(
        pa.table({"clicked": labels, "x": pa.array(rows, pa.map_(pa.int32(), pa.float32()))}), "rows.parquet"
    )
    assert trained("rows.parquet", *TRAIN) == trained("rows.svm", *TRAIN[2:])


def test_a_bad_row_is_named() -> None:
    pq.write_table(pa.table({"clicked": [0, 1, 1, None], "x": list("abcd")}), "gap.parquet", row_group_size=3)
    assert 'gap.parquet, row 4: column "clicked": "" is not a label' in error_of("train", "gap.parquet", *TRAIN)


def test_a_damaged_file_is_refused() -> None:
    pq.write_table(clicks(), "clicks.parquet", write_page_checksum=True)
    whole = Path("clicks.parquet").read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:2000] + bytes(16) + whole[2016:]):
        Path("damaged.parquet").write_bytes(damaged)
        assert "damaged.parquet: cannot be read as Parquet" in error_of("train", "damaged.parquet", *TRAIN)


def test_a_page_is_compared_with_its_checksum() -> None:
    table = pa.table({"clicked": [0, 1] * 5, "site": [f"site {i}" for i in range(10)]})
    pq.write_table(table, "sites.parquet", compression="none", write_page_checksum=True)
    Path("sites.parquet").write_bytes(Path("sites.parquet").read_bytes().replace(b"site 4", b"site 5"))
    assert "checksum" in error_of("train", "sites.parquet", *TRAIN)


def test_the_timestamps_of_spark_may_be_in_any_year() -> None:
    times = [datetime.datetime(9999, 12, 31, 1), datetime.datetime(1500, 1, 1, 2), datetime.datetime(2024, 5, 6, 7)]
    table = pa.table({"clicked": [0, 1, 1], "at": times})
    pq.write_table(table, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    Path("spark.csv").write_text("clicked,at\n0,9999-12-31 01:00:00\n1,1500-01-01 02:00:00\n1,2024-05-06 07:00:00\n")
    assert trained("spark.parquet", *TRAIN) == trained("spark.csv", *TRAIN)


def test_rows_are_counted_in_the_row_groups() -> None:
    pq.write_table(clicks().slice(0, 50), "whole.parquet", row_group_size=30)
    whole = Path("whole.parquet").read_bytes()

    def with_total(rows: int) -> str:
        """In Thrift's compact form, the total is doubled, and the list of two row groups follows it."""
        old, new = (bytes([0x16, 2 * total, 0x19, 0x2C]) for total in (50, rows))
        assert whole.count(old) == 1
        Path("edited.parquet").write_bytes(whole.replace(old, new))
        return "edited.parquet"

    assert trained(with_total(0), *TRAIN) == trained("whole.parquet", *TRAIN)
    assert "counts 51 rows, and its row groups have 50" in error_of("train", with_total(51), *TRAIN)


def test_strings_need_not_be_utf_8() -> None:
    words = pa.array([b"caf\xe9", b"th\xe9"] * 5)
    texts = words.view(pa.string())
    columns = {
        "plain": texts,
        "large": words.cast(pa.large_binary()).view(pa.large_string()),
        "view": words.cast(pa.binary_view()).view(pa.string_view()),
        "coded": texts.dictionary_encode(),
        "tags": pa.ListArray.from_arrays(list(range(11)), texts),
    }
    pq.write_table(pa.table({"clicked": [0, 1] * 5, **columns}), "latin.parquet")
    rows = ["clicked," + ",".join(columns), *["0" + ",café" * 5, "1" + ",thé" * 5] * 5]
    Path("latin.csv").write_text("\n".join(rows), encoding="latin-1")
    flags = (*TRAIN, "--multi", "tags", "--ignore", "large")
    assert trained("latin.parquet", *flags) == trained("latin.csv", *flags)
