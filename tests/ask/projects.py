import contextlib

from spebert_tf.apps.labelling.store import Store
from spebert_tf.data.examples import text_key
from spebert_tf.data.projects import Decision, LabelEntry


def write_project(file, labels, decisions, *, sample=(), **settings):
    """`decisions` are texts, each with its labels' ids from 1 and its source."""
    with contextlib.closing(Store(file.with_suffix(".labels"))) as store, store.transaction():
        store.put_settings({"file": str(file), "reading": {}, "none_label": "none"} | settings)
        for number, (name, description) in enumerate(labels.items(), 1):
            store.put_label(LabelEntry(number, name, description))
        store.add_decisions([Decision(0, text_key(each[0]), *each) for each in decisions])
        store.put_sample(0, [(row, text_key(text)) for row, text in sample])
