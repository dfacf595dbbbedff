import json
import shutil
import subprocess
import sys

import pytest

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import EncoderSettings
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.encoders import find_encoder


def test_presets_carry_their_rate_and_casing():
    tiny, chinese = (
        find_encoder(EncoderSettings(bert_model="tiny")),
        find_encoder(EncoderSettings(), "zh"),
    )
    assert (tiny.config.hidden_size, tiny.vocabulary.do_lower_case) == (128, True)
    assert tiny.learning_rate > chinese.learning_rate == 2e-5
    assert (len(chinese.vocabulary.tokens), chinese.vocabulary.do_lower_case) == (21128, True)


def test_a_folder_without_tokenizer_settings_is_cased_if_its_vocabulary_is(toy_encoder, tmp_path):
    folder = shutil.copytree(toy_encoder, tmp_path / "cased")
    assert find_encoder(EncoderSettings(bert_model=folder)).vocabulary.do_lower_case
    (folder / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nThe\n")
    assert not find_encoder(EncoderSettings(bert_model=folder)).vocabulary.do_lower_case


def test_other_architectures_and_damaged_pickles_are_refused(toy_encoder, tmp_path):
    folder = shutil.copytree(toy_encoder, tmp_path / "other")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(SpebertError, match="pickled"):
        find_encoder(EncoderSettings(bert_model=folder)).weights()
    (folder / "config.json").write_text(json.dumps({"model_type": "deberta-v2"}))
    with pytest.raises(SpebertError, match="deberta-v2"):
        find_encoder(EncoderSettings(bert_model=folder))


def test_a_length_beyond_the_positions_is_refused(toy_encoder):
    with pytest.raises(SpebertError, match="128 positions"):
        find_encoder(EncoderSettings(bert_model=toy_encoder, max_seq_length=129))


@pytest.mark.parametrize(("gated", "kernels"), [(False, 2), (True, 3)])
def test_a_tokens_multiplications_count_every_kernel_of_the_layers(gated, kernels):
    base = EncoderConfig(30522, 768, 12, 12, 3072, pre_norm=gated)
    assert base.multiplications == 12 * (4 * 768 * 768 + kernels * 768 * 3072)


@pytest.mark.parametrize(
    ("version", "reason"), [("2.9.1", "only torch 2.10"), ("2.10.0", "damaged")]
)
def test_only_a_safe_torch_opens_a_pickle(version, reason):
    program = (
        "import torch; from spebert_tf.models.hub import pickles\n"
        f"torch.__version__ = type(torch.__version__)({version!r}); pickles._convert('no', 'no')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert reason in done.stderr
