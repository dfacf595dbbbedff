"""Brings the labels that the file came with into a project, and takes them out again."""

import collections
import itertools

from spebert_tf.apps.labelling.corpus import GivenLabels
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.apps.labelling.store import Store
from spebert_tf.data.projects import Stored


def add_given(project: Project, given: GivenLabels) -> None:
    """A decision on the page outranks the file. Copies that disagree get their commonest label."""
    as_before, ids = _meant_as_before(project, given), {}
    for names in dict.fromkeys(given.values()):
        plain = project.labels.ids([n for n in names if n not in as_before], revive=False)
        ids[names] = tuple(sorted({*plain, *(as_before[n] for n in names if n in as_before)}))
    project.given = {row: ids[names] for row, names in given.items()}
    votes: dict[int, collections.Counter[Answer]] = collections.defaultdict(collections.Counter)
    for row, answer in project.given.items():
        votes[project.corpus.text_at(row)][answer] += 1
    new = []
    is_row_a_label = project.settings["multi_label"] and all(len(names) == 1 for names in ids)
    for text, own in votes.items():
        answer, log = own.most_common(1)[0][0], project.log.get(text)
        if is_row_a_label:
            answer = tuple(sorted(set().union(*own)))
        if not log or (project.is_from_file(text) and log[-1].labels != answer):
            new.append((text, answer, "file"))
    project.decide(new)


def _meant_as_before(project: Project, given: GivenLabels) -> dict[str, int]:
    """A name that several labels have had means the one that its rows got from the file before."""
    labels = project.labels
    namesakes = labels.namesakes(set(itertools.chain(*set(given.values()))))
    if not namesakes:
        return {}
    votes: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for row, names in given.items():
        log = project.log.get(project.corpus.text_at(row), [])
        earlier = next((each.labels for each in reversed(log) if each.source == "file"), None)
        had = set(map(labels.successor, earlier or ()))
        for name in namesakes.keys() & names:
            votes[name].update(own for own in namesakes[name] if labels.successor(own) in had)
    return {name: own.most_common(1)[0][0] for name, own in votes.items() if own}


def forget_given(store: Store, stored: Stored) -> None:
    """A label goes too if only the file used it, and nobody has edited it."""
    by_file: set[int] = set()
    by_people: set[int | None] = {entry.merged_into for entry in stored.labels.values()}
    for decision in stored.decisions:
        if decision.source == "file":
            by_file.update(decision.labels or ())
        else:
            by_people.update(decision.labels or ())
    unused = (stored.labels[each] for each in by_file if each not in by_people)
    store.remove_file_labels(e.id for e in unused if e.in_use and not e.description)
