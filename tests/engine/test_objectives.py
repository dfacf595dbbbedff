import types

import numpy as np
import pytest

from spebert_tf.engine import objectives
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.model import BatchEmbedder, SentenceModel
from spebert_tf.models.keras.storage import load_pretrained
from spebert_tf.models.stored.spec import sentence_spec
from spebert_tf.text.features import Featurizer


def test_the_contrastive_loss_weighs_like_and_unlike_pairs_equally(toy_encoder):
    encoder = open_encoder(str(toy_encoder))
    model = SentenceModel(sentence_spec(encoder), encoder.vocabulary)
    load_pretrained(model, encoder)
    texts = ["good film", "never again", "it was good", "so so", "good", "bad", "mixed"]
    encoded = Featurizer(encoder.vocabulary, 16, "joint", None).encode([(t,) for t in texts])
    tokens = [each.sequences[0] for each in encoded]
    records = types.SimpleNamespace(
        targets=np.array([0, 1, 0, 2]), sequences=lambda rows: [tokens[row] for row in rows]
    )
    vectors = BatchEmbedder(model)(tokens).vectors
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def by_hand(row, like, unlike):
        cosines = vectors @ vectors[row]
        pull = np.mean((1 - cosines[like]) ** 2) if like else 0
        return (pull + np.mean(cosines[unlike] ** 2)) / 2

    def losses(names):
        objective = objectives.contrastive(model, model, records, np.arange(4), names)
        batch, roles = objective.read(np.array([2, 3]), np.arange(4))  # Half of a batch.
        return objective.losses(batch, roles, Dropout()).numpy()

    alone = [by_hand(2, [0], [1, 3]), by_hand(3, [], [0, 1, 2])]
    named = [by_hand(2, [0, 4], [1, 3, 5, 6]), by_hand(3, [6], [0, 1, 2, 4, 5])]
    assert losses([]) == pytest.approx(alone, abs=1e-5)
    assert losses(tokens[4:]) == pytest.approx(named, abs=1e-5)
