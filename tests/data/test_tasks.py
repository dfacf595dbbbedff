import http.server
import shutil
import time

import pytest

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import DataSettings
from spebert_tf.data import tasks
from spebert_tf.data.datasets import load_dataset
from spebert_tf.data.questions.label import Label

ROWS = {
    "sst2": [67349, 872, 1821],
    "mr": [10662],
    "cr": [3771],
    "sst5": [8544, 1101, 2210],
    "quora": [14137, 20212],
    "stsb": [5749, 1500, 1379],
    "sts_cs224n": [6040, 863],
    "sickr": [4500, 500, 4927],
    "stsb_zh": [5231, 1458, 1361],
}


def load(task, **settings):
    kind = tasks.find_task(task).kind
    return load_dataset(DataSettings(task=task, **settings), kind=kind)


@pytest.mark.parametrize("task", ROWS)
def test_benchmarks_have_their_published_row_counts(task, data_dir):
    if task == "quora" and (data_dir / "cs224n" / "quora-train.csv").stat().st_size > 10**7:
        pytest.skip("the count is that of the 10% cut")
    assert [len(split.examples) for split in load(task).splits.values()] == ROWS[task]


def test_both_layouts_of_stsb_give_the_same_pairs(data_dir):
    original, glue = load("stsb"), load("STS-B", data_dir=data_dir / "stsb_glue")
    assert [glue.checksums[s] for s in ("train", "dev")] == [
        original.checksums[s] for s in ("train", "dev")
    ]
    assert [e.answer for e in glue.splits["test"].examples] == [None] * 1379


def test_glues_sst2_folder_needs_no_download(data_dir, tmp_path):
    for name in ("train.tsv", "dev.tsv", "test.tsv"):
        shutil.copy(data_dir / "sst2" / name, tmp_path)
    assert len(load("SST-2", data_dir=tmp_path).splits["test"].examples) == 1821


def test_missing_files_are_downloaded_after_their_terms(
    data_dir, serve, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("SPEBERT_DATA_MIRROR", serve(data_dir))
    assert load("sickr", data_dir=tmp_path / "new").checksums == load("sickr").checksums
    assert "CC BY-NC-SA" in caplog.records[0].message


def test_a_download_with_another_checksum_is_not_kept(serve, tmp_path, monkeypatch):
    (tmp_path / "cr").mkdir()
    (tmp_path / "cr" / "custrev.neg").write_text("something else")
    monkeypatch.setenv("SPEBERT_DATA_MIRROR", serve(tmp_path))
    with pytest.raises(SpebertError, match=r"custrev\.neg has SHA-256"):
        load("cr", data_dir=tmp_path / "new")
    assert not list((tmp_path / "new").iterdir())


@pytest.mark.parametrize("stall", [0, 1], ids=["broken", "stalled"])
def test_a_failed_download_says_which_file_to_put_where(stall, serve, tmp_path, monkeypatch):
    class Faulty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"the start")
            time.sleep(stall)

    monkeypatch.setenv("SPEBERT_DATA_MIRROR", serve(Faulty))
    monkeypatch.setattr(tasks, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(SpebertError, match=rf"Save http\S+ as {tmp_path}/custrev.neg.*--task=demo"):
        load("cr", data_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_task_given_to_the_wrong_command_names_the_right_one():
    with pytest.raises(SpebertError, match="spebert similarity"):
        load_dataset(DataSettings(task="stsb"), kind=Label)


MNLI = "index|genre|sentence1_parse|sentence1|sentence2|label1|gold_label\n" + (
    '0|x|(p)|"One|Two|neutral|entailment\n1|x|(p)|Three|Four|neutral|contradiction\n'
)
MRPC = '\ufeffQuality|#1 ID|#2 ID|#1 String|#2 String\n1|7|8|"One|Two\n0|5|6|Three|Four\n'
COLA = 'gj04|1||"One\ngj04|0|*|Three\n'
XNLI = "language|gold_label|sentence1|sentence2\nde|neutral|Eins|Zwei\n" + (
    'zh|entailment|"One|Two\nzh|contradiction|Three|Four\n'
)
BERT_FOLDERS = {
    "CoLA": {"train.tsv": COLA, "dev.tsv": COLA, "test.tsv": "index|sentence\n0|Five\n"},
    "MRPC": {
        "train.tsv": MRPC,
        "dev.tsv": MRPC,
        "test.tsv": "index|#1 ID|#2 ID|#1 String|#2 String\n0|1|2|Five|Six\n",
    },
    "MNLI": {"train.tsv": MNLI, "dev_matched.tsv": MNLI},
    "XNLI": {
        "multinli/multinli.train.zh.tsv": (
            'premise|hypo|label\n"One|Two|entailment\nThree|Four|contradictory\n'
        ),
        "xnli.dev.tsv": XNLI,
    },
}


@pytest.mark.parametrize("task", BERT_FOLDERS)
def test_berts_own_tasks_are_read_from_their_folders(task, tmp_path):
    with pytest.raises(SpebertError, match=f"--data_dir, the {task} folder"):
        load(task, data_dir=tmp_path)
    (tmp_path / "multinli").mkdir()
    for name, content in BERT_FOLDERS[task].items():
        (tmp_path / name).write_text(content.replace("|", "\t"))
    splits = load(task, data_dir=tmp_path).splits
    arity = 1 if task == "CoLA" else 2
    labels = ("entailment", "contradiction") if task.endswith("NLI") else "10"
    expected = [(('"One', "Two")[:arity], labels[0]), (("Three", "Four")[:arity], labels[1])]
    for split in ("train", "dev"):
        assert [example[1:3] for example in splits[split].examples] == expected
    if "test" in splits:
        assert splits["test"].examples[0][1:3] == (("Five", "Six")[:arity], None)
