import pytest

import spebert_tf


@pytest.fixture(scope="session")
def quick(toy_encoder):
    """Makes the settings of a `train` run that takes a few seconds."""

    def make(output_dir, **changes):
        usual = {"bert_model": toy_encoder, "mixed_precision": "none", "output_dir": output_dir}
        return spebert_tf.TrainSettings(**usual | changes)

    return make
