import json
import subprocess
import sys

import pytest

import spebert_tf
from spebert_tf import ClassifierSettings
from spebert_tf.cli import flags
from spebert_tf.cli.main import COMMANDS, run
from tests import toys

NO_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None"


@pytest.mark.parametrize("command", ["--help", *COMMANDS])
def test_help_needs_no_tensorflow(command):
    done = toys.spebert(command, "--help", prelude=NO_TENSORFLOW)
    assert (done.returncode, done.stdout[:14]) == (0, "usage: spebert")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("classifier --task=demo --fusoin=mean", "Did you mean --fusion?"),
        ("clasifier", "Did you mean classifier?"),
        ("classifier --task=sst3", "--task=sst3 is not one of"),
        ("classifier --task=demo --seed=x", "--seed=x"),
        ("classifier --train_file=absent.csv", "Cannot read absent.csv"),
        ("classifier --task=cr --data_dir=empty", "as empty/custrev.neg"),
        ("classifier --task=demo --do_eval --output_dir=nothing", "holds no trained model"),
        ("classifier --task=demo --parts=verbs", "--parts=verbs"),
        ("classifier demo", "takes only flags"),
        ("predict --model_dir=x --output_file=out.xls text", "must end in .tsv"),
    ],
)
def test_a_users_error_is_one_message_before_tensorflow_loads(arguments, message, tmp_path):
    done = toys.spebert(*arguments.split(), prelude=NO_TENSORFLOW, cwd=tmp_path)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (2, "", False)
    assert message in done.stderr.splitlines()[-1]


def test_berts_own_command_line_is_understood():
    line = (
        "--task_name=SST-2 --do_train=true --do_eval=true --do_predict=false --data_dir=d "
        "--vocab_file=v "
        "--bert_config_file=c --init_checkpoint=i --do_lower_case=False --max_seq_length=64 "
        "--train_batch_size=16 --eval_batch_size=8 --predict_batch_size=8 --learning_rate=3e-5 "
        "--num_train_epochs=2.5 --warmup_proportion=0.2 --save_checkpoints_steps=50 --output_dir=o"
    )
    settings, _ = flags.parse(ClassifierSettings, line.split())
    assert (
        settings.task,
        settings.do_train,
        settings.do_lower_case,
        settings.num_train_epochs,
    ) == ("SST-2", True, False, 2.5)


@pytest.mark.parametrize(
    "script",
    ["run_classifier.py", "run_similarity.py", "run_multitask.py", "tools/create_tfrecords.py"],
)
def test_scripts_run_and_say_how_to_enter_the_environment(script):
    inside, outside = (
        subprocess.run(
            [sys.executable, *option, toys.ROOT / script, "--help"], capture_output=True, text=True
        )
        for option in ([], ["-S"])
    )
    assert "--bert_model" in inside.stdout
    assert (outside.returncode, "source .venv/bin/activate" in outside.stderr) == (2, True)


def test_parts_as_json_and_as_text(spacy, capsys):
    assert (
        run(["parts", "--parser=spacy", "--bert_model=tiny", "--json", "Zoë was unimpressed"]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["words"][1] == {"word": "was", "start": 4, "end": 7, "part": "predicate"}
    assert found["pieces"][1] == {"piece": "was", "id": 2001, "part": "predicate"}
    assert run(["parts", "--parser=spacy", "The [bold]grain\x1b was terrible"]) == 0
    shown = capsys.readouterr().out
    assert ("bold" in shown, "complement" in shown, "\x1b" in shown) == (True, True, False)


def test_the_public_names_are_importable_and_listed():
    page = (toys.ROOT / "docs" / "reference" / "python.md").read_text()
    assert all(
        getattr(spebert_tf, name).__doc__ and f"`{name}" in page for name in spebert_tf.__all__
    )
