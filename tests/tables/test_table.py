import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_training

from losslab.errors import Failure
from losslab.tables.data import TableData

TABLE = "experiment=table data.file=t.csv trainer=cpu model.hidden=[32] trainer.max_epochs=3"


def frame(count=400):
    random = np.random.default_rng(0)
    size, town = random.normal(100, 20, count).round(2), random.choice(["Zürich", "Bern"], count)
    day = pd.Timestamp("2020-01-13") + pd.to_timedelta(random.integers(0, 900, count), "D")
    price = 50_000 + 300 * size + 9000 * (town == "Bern")
    columns = {
        "id": range(count),
        "size": np.where(np.arange(count) % 17, size, np.nan),
        "town": town,
    }
    columns |= {
        "day": day.strftime("%Y-%m-%d"),
        "unit": "m2",
        "owner": random.integers(0, 30, count),
    }
    return pd.DataFrame(
        columns | {"price": price.round(2), "dear": np.where(price > 85_000, "yes", "None")}
    )


@pytest.fixture(autouse=True)
def table(isolated):
    frame().to_csv("t.csv", index=False)


def data(target="price", file="t.csv", **settings):
    return TableData(file, target, **{"ignore": "dear"} | settings)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_reading_is_shown_before_training_and_kept(train):
    run = train(f"{TABLE} data.target=price data.ignore=[dear] trainer.max_epochs=1")
    shown = run.data_report.read_text()
    assert shown in run.output.err.partition("parameters, on")[0]
    found = {line.split()[0]: line.split()[1:3] for line in shown.splitlines()}
    assert [found[name] for name in ("id", "size", "town", "day", "unit")] == [
        ["identifier", "category"],
        ["input", "number"],
        ["input", "category"],
        ["input", "date"],
        ["constant", "category"],
    ]
    assert "train 320, val 40, test 40" in shown and "24 missing" in shown
    assert max(map(len, shown.splitlines())) <= 100


def test_the_task_follows_the_target_unless_it_is_named():
    assert data("dear", ignore="price").classes == ["None", "yes"]
    assert data("owner").classes is None
    assert data("owner", task="classification").classes == [str(n) for n in range(30)]


def test_preprocessing_is_fitted_on_the_training_rows_alone():
    table = data()
    train = frame().iloc[table.splits["train"]]
    assert table.fitted["columns"][0]["centre"] == pytest.approx(train["size"].median())
    assert table.fitted["mean"] == pytest.approx([train["price"].mean()])
    assert json.loads(json.dumps(table.fitted)) == table.fitted


def test_a_group_is_on_one_side_and_is_no_input():
    table = data(group="owner")
    sides = [set(frame()["owner"].iloc[rows]) for rows in table.splits.values()]
    assert sum(map(len, sides)) == 30 and all(sides) and "owner" not in table.columns


def test_repeated_rows_are_copies_unless_chance_explains_them():
    pd.concat([frame(), frame().assign(id=range(400, 800))]).to_csv("twice.csv", index=False)
    splits = data(file="twice.csv").splits
    assert sum(len(set(rows % 400)) for rows in splits.values()) == 400
    Path("xor.csv").write_text("a,b,y\n" + "0,0,0\n0,1,1\n1,0,1\n1,1,0\n" * 50)
    assert len(TableData("xor.csv", "y").splits["test"]) == 20


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "cp1252", "sep": ";", "decimal": ","},
        {"encoding": "utf-16", "sep": "\t"},
        {"encoding": "utf-8-sig", "na_rep": "NA"},
    ],
)
def test_a_spreadsheets_save_reads_the_same(options):
    days = pd.to_datetime(frame()["day"]).dt.strftime("%d.%m.%Y")
    frame().assign(day=days).to_csv("saved.csv", index=False, **options)
    saved, clean = data(file="saved.csv"), data()
    assert saved.fitted["columns"][1]["levels"] == clean.fitted["columns"][1]["levels"]
    torch.testing.assert_close(list(saved.loader("val")), list(clean.loader("val")))


@pytest.mark.parametrize(
    ("column", "cell", "named"),
    [
        ("size", "12 kg", "line 7, column 'size': '12 kg'"),
        ("day", "01/02/2021", "2021-02-01 or 2021-01-02"),
    ],
)
def test_an_unclear_cell_is_named(column, cell, named):
    changed = frame().astype(object)
    changed.loc[5, column] = cell
    changed.to_csv("t.csv", index=False)
    with pytest.raises(Failure, match=named):
        data().loader("train")


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("data.target=cost", "no column 'cost'. It has: id, size"),
        ("data.target=price data.ignore=[colour]", "data.ignore"),
        ("data.target=[price,town]", "several targets"),
        ("data.target=day", "too small to split"),
        ("data.target=price data.val_size=0.9", "train split is empty"),
    ],
)
def test_what_cannot_be_trained_is_named(train, overrides, named):
    assert named in train(f"{TABLE} {overrides}", status=2).output.err.splitlines()[-1]


def test_scores_predictions_and_the_export_are_in_the_targets_units(cli, train):
    run = train(f"{TABLE} data.target=price data.ignore=[dear] trainer.max_epochs=20")
    metrics = json.loads(cli("evaluate run").out)
    scored = pd.read_csv("run/predictions.csv")
    assert scored["true"].tolist() == pytest.approx(frame()["price"][scored["line"] - 2].tolist())
    squares = (scored["true"] - scored["predicted"]) ** 2
    assert scored["loss"].tolist() == pytest.approx(squares.tolist(), rel=1e-3, abs=10)
    assert metrics["test/rmse"] == pytest.approx(squares.mean() ** 0.5, rel=1e-4)
    assert 10 < metrics["test/rmse"] < frame()["price"].std() / 2

    shutil.move("t.csv", "gone.csv")
    predicted = pd.read_csv(io.StringIO(cli("predict run gone.csv").out))["prediction"]
    assert predicted[scored["line"] - 2].tolist() == pytest.approx(scored["predicted"].tolist())
    Path("new.csv").write_text("Day,note,TOWN,owner,size\n1970-01-11,=x,Bern,3,120\n,,Paris,,\n")
    first, second = rows_of(cli("predict run new.csv").out)
    assert first["note"] == "'=x" and 50_000 < float(second["prediction"]) < 110_000
    place = run.data_info().fitted["columns"][1]["levels"].index("Bern")
    program = torch.export.load(cli("export run").out.strip()).module()
    raw = torch.tensor([[120, place, 10, 3], [np.nan, -1, np.nan, np.nan]]).double()
    assert program(raw)[:, 0].tolist() == pytest.approx(
        [float(r["prediction"]) for r in (first, second)]
    )


def test_several_targets_are_each_predicted(cli, train):
    train(f"{TABLE} data.target=[price,owner] data.folds=3 data.fold=1")
    assert [*rows_of(cli("predict run t.csv").out)[0]][-2:] == [
        "prediction_price",
        "prediction_owner",
    ]


def test_a_table_resumes_inside_an_epoch_with_its_metrics(cli, train):
    line = f"{TABLE} data.target=dear metrics=f1 checkpoint_minutes=0"
    kill = "+callbacks.kill._target_=programs.Kill +callbacks.kill.before=[27]"
    run = train(f"{line} {kill}", status=1)
    cli("resume run")
    assert_same_training(run, train(line, folder="whole"))


def test_rows_that_are_added_or_sorted_leave_the_test_set_unseen(cli, train):
    train(f"{TABLE} data.target=price")
    cli("evaluate run")
    before = set(pd.read_csv("run/predictions.csv")["true"])
    frame().sort_values("price").assign(id=range(400)).to_csv("t.csv", index=False)
    cli("evaluate run")
    assert set(pd.read_csv("run/predictions.csv")["true"]) == before


def test_a_row_is_known_after_a_spreadsheet_has_rounded_it():
    changed = frame().assign(size=frame()["size"] / 7)
    changed.to_csv("t.csv", index=False)
    changed.to_csv("rounded.csv", index=False, float_format="%.15g")
    assert data().pool.ids.tolist() == data(file="rounded.csv").pool.ids.tolist()


def test_a_count_of_the_rows_is_left_out_in_any_order_unless_it_is_kept():
    numbered = frame().drop(columns="id").assign(sample=range(1001, 1401))
    numbered.sample(390, random_state=0).to_csv("t.csv", index=False)
    assert "sample" not in data().columns and "sample" in data(keep="sample").columns


def test_the_target_cannot_be_kept_as_an_input():
    with pytest.raises(Failure, match="'price' is the target"):
        _ = data(keep="Price").columns


@pytest.mark.parametrize("change", [{"keep": "id"}, {"ignore": "owner"}])
def test_the_inputs_of_a_runs_weights_cannot_change(change):
    table = data(**change)
    table.seen.fitted = data().fitted
    with pytest.raises(Failure, match="the run's weights"):
        _ = table.inputs


def test_a_task_that_the_runs_weights_lack_is_refused():
    table = data("owner", task="classification")
    table.seen.fitted = data("owner").fitted
    with pytest.raises(Failure, match="weights are for regression"):
        _ = table.table


def test_spellings_of_a_class_can_be_joined_and_a_total_is_no_row():
    rows = "".join(f"{n}.5,{['Yes', 'YES', 'Yes', '-', '-'][n % 5]}\n" for n in range(45))
    Path("t.csv").write_text(f"x,y\n{rows}Total,9\n")
    table = TableData("t.csv", "y", types={"y": "category anycase"})
    assert table.classes == ["-", "Yes"] and "Left out, as a total: line 47" in table.describe()


def test_predict_reads_a_point_as_the_training_file_did(cli, train):
    frame().to_csv("t.csv", index=False, sep=";", decimal=",")
    train(f"{TABLE} data.target=dear")
    Path("new.csv").write_text(
        "size;town;day;owner;price\n1;Bern;2021-01-01;1;80.000\n1;Bern;2021-01-01;1;80000\n"
    )
    first, second = rows_of(cli("predict run new.csv").out)
    assert first["probability"] == second["probability"]


def test_penguins_are_told_apart_from_the_raw_file(train, real_data):
    run = train(
        f"{TABLE} data.file={real_data('penguins-raw.csv')} data.target=Species trainer.max_epochs=15"
    )
    assert run.result()["metrics"]["test/acc"] > 0.94
    assert "Rows with the same 'Individual ID' stay on one side" in run.output.err


def test_predict_names_unseen_levels_and_far_values_and_refuses_an_unknown_column(cli, train):
    train(f"{TABLE} data.target=dear data.ignore=[price,day,owner] trainer.max_epochs=1")
    Path("new.csv").write_text("size,town\n100,Bern\n9000,Paris\n100,Paris\n")
    output = cli("predict run new.csv")
    assert "2 of 3 rows have a level" in output.err and "'Paris' (2)" in output.err
    assert "1 of 3 rows lie far" in output.err and "9000 on line 3" in output.err
    Path("new.csv").write_text("size,town\n100,1\n100,2\n")
    output = cli("predict run new.csv", status=1)
    assert "'town': training saw none" in output.err and not output.out


def test_a_file_with_no_header_trains_and_predicts_with_one_override(cli, train):
    frame()[["size", "town", "price"]].to_csv(
        "t.csv", index=False, header=False, sep=";", decimal=","
    )
    assert "data.header=false" in train(f"{TABLE} data.target=3", status=2).output.err
    assert "400 rows" in train(f"{TABLE} data.target=3 data.header=false").output.err
    Path("new.csv").write_text(
        "".join(line.rpartition(";")[0] + "\n" for line in Path("t.csv").read_text().splitlines())
    )
    with_target, without = (
        rows_of(cli(f"predict run {name}").out) for name in ("t.csv", "new.csv")
    )
    assert len(without) == 400
    assert [row["prediction"] for row in with_target] == [row["prediction"] for row in without]


@pytest.mark.parametrize("ending", ["parquet", "xlsx"])
def test_parquet_and_excel_read_as_the_csv_file_does(ending):
    pytest.importorskip({"parquet": "pyarrow", "xlsx": "openpyxl"}[ending])
    typed = frame().assign(day=pd.to_datetime(frame()["day"]))
    (typed.to_parquet if ending == "parquet" else typed.to_excel)(f"t.{ending}", index=False)
    torch.testing.assert_close(
        list(data(file=f"t.{ending}").loader("val")), list(data().loader("val"))
    )


def test_evaluate_on_another_file_scores_the_unseen_rows_and_all(cli, train):
    train(f"{TABLE} data.target=dear data.ignore=[price]")
    new = frame().assign(size=frame()["size"] + 0.5, owner=frame()["owner"] + 1)[:100]
    pd.concat([frame(), new]).to_csv("more.csv", index=False)
    scores = json.loads(cli("evaluate run data.file=more.csv").out)
    assert (scores["test/samples"], scores["all/samples"]) == (140, 500)
    predicted = pd.read_csv(io.StringIO(cli("predict run more.csv").out), keep_default_na=False)
    assert scores["all/acc"] == pytest.approx((predicted["label"] == predicted["dear"]).mean())


def test_evaluate_ranks_the_columns_and_lists_the_worst_rows(cli, train):
    train(f"{TABLE} data.target=dear data.ignore=[price] trainer.max_epochs=10")
    cli("evaluate run")
    assert set(pd.read_csv("run/importance.csv")["column"][:2]) == {"size", "town"}
    worst, scored = pd.read_csv("run/worst_rows.csv"), pd.read_csv("run/predictions.csv")
    assert worst["line"][0] == scored["line"][scored["loss"].idxmax()]
    assert worst["id"].tolist() == (worst["line"] - 2).tolist()
    assert Path("run/precision_recall.png").exists()


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 20), (0, 1e-24), (0, 1e25)])
def test_scores_keep_the_targets_precision(cli, train, offset, scale):
    x = np.random.default_rng(0).normal(size=400)
    pd.DataFrame({"x": x, "y": offset + scale * x}).to_csv("t.csv", index=False)
    run = train(f"{TABLE} data.target=y")
    predicted = pd.read_csv(io.StringIO(cli("predict run t.csv").out)).iloc[
        data("y", ignore=None).splits["test"]
    ]
    error = ((predicted["prediction"] - predicted["y"]) ** 2).mean() ** 0.5
    assert run.result()["metrics"]["test/rmse"] == pytest.approx(error, rel=1e-3, abs=0)
    assert 0 < error < scale / 2
