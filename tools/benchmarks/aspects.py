"""Topics with their sentiments: accuracy, speed, and which part of a text should be pooled."""

import dataclasses
import json
import logging
import statistics
import time
from collections.abc import Sequence

import numpy as np

import spebert_tf
from spebert_tf.core.settings.groups import ParserSettings
from spebert_tf.data.questions.aspects import Aspects, pair_of
from spebert_tf.data.questions.separators import read_set
from spebert_tf.inference.loading import open_model, predictor_for, pretrained_model
from spebert_tf.learning.aspects import TextStates, aspect_logits, fit_aspects
from spebert_tf.models.stored.aspects import TOKEN_KINDS
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train.aspects import ClauseReader, TokenEmbedder
from spebert_tf.recipes.train.plan import TrainPlan, plan_training
from spebert_tf.text.clauses import Kind
from spebert_tf.text.features import Featurizer, align
from spebert_tf.text.parts.extractor import PartSpan, open_extractor
from spebert_tf.text.parts.tree import Tree
from tools.benchmarks.harness import Bench, Rows, Table, Task, over_seeds, part

_TASKS = ("mams", "restaurants")
_CLAUSAL = ("ccomp", "advcl", "relcl", "acl:relcl", "parataxis")
_THRESHOLD = 0.35  # Of a pair's probability, for every way to pool: about half their F1.


def _tested(bench: Bench, task: Task, name: str, flags: dict[str, object]) -> dict[str, object]:
    folder, done = bench.train(name, task.file("train"), **flags)
    texts, cells = zip(*task.rows("test"), strict=True)
    model = spebert_tf.load(folder)
    outputs, head = model.values(list(zip(texts)), "train"), model.spec.head(None)
    answers = list(map(read_set, cells))
    unseen = sorted({label for own in answers for label in own} - set(head.labels))
    labels, outputs = (*head.labels, *unseen), np.pad(outputs, ((0, 0), (0, len(unseen))))
    own = type(head.question)(labels, thresholds=head.thresholds)
    gold = own.encode(answers)
    return {
        "encoder": json.loads((folder / "config.json").read_text())["recipe"]["bert_model"],
        "sentiment": Aspects(labels).score_outputs(gold, outputs)["sentiment_accuracy"],
        "f1": own.score_outputs(gold, outputs)["micro_f1"],
        "seconds": done.processor_seconds,
    }


@part
def accuracy(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _TASKS,
    rows: tuple[int, ...] = (600, 0),
    problems: tuple[str, ...] = ("auto", "multi_label"),
    seeds: tuple[int, ...] = (1,),
) -> Table:
    """On the test files. 0 rows are all of them. The F1 is that of the pairs.

    The set of labels has its thresholds tuned for that F1, as aspects have by default.
    """
    for task, count, problem in ((Task(t), n, p) for t in tasks for n in rows for p in problems):
        flags: dict[str, object] = {"max_train_examples": count or None}
        if problem != "auto":
            flags |= {"problem_type": problem, "metric": "micro_f1"}
        names = {seed: f"{task.name}-{count}-{problem}-{seed}" for seed in seeds}
        runs = [
            bench.kept(name, _tested, bench, task, name, flags | {"seed": seed})
            for seed, name in names.items()
        ]
        yield {
            "task": task.name,
            "rows": count or len(task.rows("train")),
            "problem": problem,
            "encoder": ", ".join(sorted({run["encoder"] for run in runs})),
            "sentiment, given the topic": over_seeds([run["sentiment"] for run in runs]),
            "F1": over_seeds([run["f1"] for run in runs]),
            "processor seconds": statistics.mean(run["seconds"] for run in runs),
        }


def _joined(rows: Rows, size: int) -> list[tuple[str, list[str]]]:
    """Comments of `size` rows. A row joins the first one whose sentiments it agrees with."""
    begun: list[tuple[list[str], dict[str, str]]] = []
    for text, cell in rows:
        said = dict(map(pair_of, read_set(cell)))
        for texts, pairs in begun:
            if len(texts) < size and (pairs | said) == (said | pairs):
                texts.append(text)
                pairs.update(said)
                break
        else:
            begun.append(([text], said))
    full = (own for own in begun if len(own[0]) == size)
    return [(" ".join(texts), list(map(":".join, pairs.items()))) for texts, pairs in full]


@part
def comments(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _TASKS,
    rows: int = 600,
    held: int = 400,
    sentences: tuple[int, ...] = (1, 2, 4, 8),
    min_precision: float = 0.8,
) -> Table:
    """A model of single sentences, on comments that are joined from other training rows.

    "Read whole" is the same model, with no token that ends a sentence.
    """
    for task in map(Task, tasks):
        every = task.rows("train")
        drawn = [every[row] for row in np.random.default_rng(0).permutation(len(every))]
        file = bench.write(f"{task.name}-{rows}", task.header, drawn[:rows])
        run, _ = bench.train(f"{task.name}-{rows}-sentences", file)
        stored = open_model(str(run))
        kinds = stored.weights[TOKEN_KINDS].copy()
        kinds[kinds == Kind.END] = Kind.STOP
        uncut = dataclasses.replace(stored, weights={**stored.weights, TOKEN_KINDS: kinds})
        model, whole = spebert_tf.load(run), predictor_for(uncut, "builtin")
        for size in sentences:
            texts, answers = zip(*_joined(drawn[rows : rows + held], size), strict=True)
            answered = model.predict(texts, min_precision=min_precision)
            found, of_whole = (
                [
                    (label in gold)
                    for own, gold in zip(each, answers, strict=True)
                    for label in own.labels or ()
                ]
                for each in (answered, whole.predict(texts))
            )
            accepted = [
                label in gold
                for own, gold in zip(answered, answers, strict=True)
                for label in own.accepted_labels or ()
            ]
            true = sum(map(len, answers))
            yield {
                "task": task.name,
                "sentences": size,
                "comments": len(texts),
                "F1": 200 * sum(found) / (len(found) + true),
                "F1, read whole": 200 * sum(of_whole) / (len(of_whole) + true),
                "accepted pairs that are right": f"{sum(accepted)} of {len(accepted)}",
            }


@part
def speed(bench: Bench, *, encoder: str = "minilm", rounds: int = 5) -> Table:
    """Processor time of `predict` from int8 exports, on the texts of one test file."""
    task, models = Task("mams"), {}
    first = [(text, cell.partition(":")[0]) for text, cell in task.rows("train")]
    files = {"aspects": task.file("train"), "one label": bench.write("first", task.header, first)}
    for name, file in files.items():
        flags = {"bert_model": encoder, "fine_tune": False, "max_train_examples": 100}
        run, _ = bench.train(f"{encoder}-{name.split()[-1]}", file, **flags)
        models[name] = spebert_tf.load(bench.export(run))
    texts, seconds = task.texts("test"), {name: list[float]() for name in models}
    for _ in range(rounds):
        for name, model in models.items():
            started = time.process_time()
            model.predict(texts)
            seconds[name].append(time.process_time() - started)
    ratio = statistics.median(np.divide(seconds["aspects"], seconds["one label"]))
    each = {f"ms, {k}": 1000 * statistics.median(own) / len(texts) for k, own in seconds.items()}
    yield {"encoder": encoder, **each, "times": float(ratio)}


def _clause_heads(tree: Tree) -> list[int]:
    """For each word, the nearest word above it that heads a clause, or itself if it does."""

    def head_of(index: int) -> int:
        word = tree[index]
        is_joined_verb = word.relation == "conj" and word.pos in ("VERB", "AUX")
        heads_one = word.head < 0 or word.relation in _CLAUSAL or is_joined_verb
        return index if heads_one else head_of(word.head)

    return list(map(head_of, range(len(tree))))


def _parsed(plan: TrainPlan, texts: Sequence[str], states: list[TextStates]) -> list[TextStates]:
    parser = open_extractor(ParserSettings(parser="spacy"), "en").parser
    trees = parser.parse(texts, list(map(len, texts)))
    parser.close()
    featurizer = Featurizer(plan.encoder.vocabulary, plan.spec.max_seq_length, "joint", None)
    found = []
    for tokens, tree, own in zip(featurizer.tokenize(texts), trees, states, strict=True):
        heads = zip(tree, _clause_heads(tree), strict=True)
        clauses = align(tokens.words, [PartSpan(w.start, w.end, head + 1) for w, head in heads])
        found.append(own._replace(clauses=np.array([0, *clauses, 0])))
    return found


def _by_clause(text: TextStates) -> TextStates:
    """A topic can then only weigh whole clauses. The text's mean stands for its frame."""
    states, clauses = text.states[text.first : -1].astype(np.float32), text.clauses[text.first : -1]
    means = [states[clauses == clause].mean(axis=0) for clause in np.unique(clauses)]
    whole = states.mean(axis=0)
    return TextStates(np.array([whole, *means, whole]), np.arange(len(means) + 2), 1)


def _ways(plan: TrainPlan, texts: Sequence[str]) -> dict[str, list[TextStates]]:
    model = pretrained_model(plan.encoder, plan.spec)
    read = ClauseReader(plan)
    read.kinds[read.kinds == Kind.END] = Kind.STOP  # A row is one sentence, as for the parser.
    cut = [own.tokens for (own,) in TokenEmbedder(model, read, set()).sentences(list(zip(texts)))]
    parsed = _parsed(plan, texts, cut)
    return {
        "attention, shared with punctuation clauses": cut,
        "attention, shared with parse clauses": parsed,
        "attention alone": [own._replace(clauses=np.arange(len(own.clauses))) for own in cut],
        "punctuation clauses": list(map(_by_clause, cut)),
        "parse clauses": list(map(_by_clause, parsed)),
        "the whole text": [_by_clause(own._replace(clauses=0 * own.clauses)) for own in cut],
    }


@part
def parts(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _TASKS,
    encoder: str = "e5",
    rows: int = 600,
    drawn_from: int = 1000,
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5),
) -> Table:
    """The paper's question, on a frozen encoder. A seed draws the training rows.

    `compare` gets all the seeds' answers to the test file, and gives each way's difference from the
    first, with its 95% interval.
    """
    logging.disable(logging.WARNING)
    for task in map(Task, tasks):
        settings = spebert_tf.TrainSettings(
            train_file=str(task.file("train")), bert_model=encoder, fine_tune=False, language="en"
        )
        plan = plan_training(settings, {}, Machine.nominal)
        texts, cells = zip(*task.rows("train")[:drawn_from], *task.rows("test"), strict=True)
        labels = tuple(sorted({label for cell in cells for label in read_set(cell)}))
        question = Aspects(labels, thresholds=dict.fromkeys(labels, _THRESHOLD))
        gold = question.encode(list(map(read_set, cells)))
        tested, true = np.nonzero(test := gold[drawn_from:])
        sentiment_of = np.array([pair_of(label)[1] for label in labels])
        pairs = {"text": texts[drawn_from:] * len(seeds), "gold": cells[drawn_from:] * len(seeds)}
        given = {
            "text": [texts[drawn_from + row] for row in tested] * len(seeds),
            "gold": sentiment_of[true].tolist() * len(seeds),
        }
        for way, sentences in _ways(plan, texts).items():
            states, pairs[way], given[way] = list(zip(sentences)), (), []
            for seed in seeds:
                own = np.random.default_rng(seed).permutation(drawn_from)[:rows]
                lesson = [states[row] for row in own], question.targets(gold[own]), np.ones(rows)
                logits, _ = aspect_logits(
                    question, fit_aspects(question, *lesson), states[-len(test) :]
                )
                outputs = question.activated(logits)
                pairs[way] += tuple(question.spell(question.decode(outputs)))
                of_topic = outputs[tested] * question.members[:, question.topic_of[true]].T
                given[way] += sentiment_of[of_topic.argmax(axis=1)].tolist()
        columns = [f"column:{way}" for way in list(pairs)[2:]]
        compared = [
            spebert_tf.compare(columns, own, text_column="text", label_column="gold")["models"]
            for own in (given, pairs)
        ]
        for sentiment, f1 in zip(*compared, strict=True):
            yield {
                "task": task.name,
                "pooled": sentiment["name"].removeprefix("column:"),
                "sentiment, given the topic": _with_difference(sentiment),
                "F1": _with_difference(f1),
            }


def _with_difference(model: dict[str, float]) -> str:
    score, *ends = (100 * (model[key] or 0) for key in ("score", "low", "high"))
    return f"{score:.1f}" + (" ({:+.1f} to {:+.1f})".format(*ends) if any(ends) else "")
