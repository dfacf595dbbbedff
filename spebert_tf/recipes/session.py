"""What both recipes do around the loop: records, the model, evaluation and saving."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import tensorflow as tf

from spebert_tf.modeling import storage, weights
from spebert_tf.modeling.embedder import Embedder
from spebert_tf.modeling.heads import Head
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.parts.names import PARTS
from spebert_tf.recipes import tagging
from spebert_tf.recipes.plans import Plan
from spebert_tf.records.reader import RecordFile, Records
from spebert_tf.records.writer import RecordWriter
from spebert_tf.runs.folder import RunFolder
from spebert_tf.settings.groups import RunSettings
from spebert_tf.training import evaluation
from spebert_tf.training.checkpoints import Progress
from spebert_tf.training.devices import Devices
from spebert_tf.training.evaluation import Evaluation
from spebert_tf.training.loop import Loop
from spebert_tf.training.objectives import Objective
from spebert_tf.training.stages import Stage
from spebert_tf.training.step import Stepper
from spebert_tf.training.summaries import Summaries, spelled

_log = logging.getLogger(__name__)
_S = TypeVar("_S", bound=RunSettings)
_SAMPLES = 12


class Session(Generic[_S]):
    """One process's work on a run. Its model is pretrained if it `trains`, else the trained one."""

    def __init__(
        self, plan: Plan[_S], folder: RunFolder, devices: Devices, summaries: Summaries
    ) -> None:
        self.plan = plan
        self.settings = settings = plan.settings
        self.folder = folder
        self.devices = devices
        self.summaries = summaries
        self.trains = settings.do_train and not folder.config.training
        self.records = {head.name: self._records(head.name) for head in plan.spec.heads}
        self.stages: dict[str, Progress] = {}
        self._options: dict[str, Any] = {
            "padded": settings.padding == "max_length",
            "matmul_dtype": settings.mixed_precision.replace("none", "float32"),
        }
        if self.trains:
            with devices.strategy.scope():
                self.model = SentenceModel(
                    plan.spec, plan.encoder.vocabulary, settings.seed, **self._options
                )
            weights.load_encoder(self.model.encoder, plan.encoder.weights())
            _log.info("Model: %s parameters", f"{self.model.parameter_count():,}")
            decisive = (o.name for o in settings.options() if o.rules.affects_result)
            summaries.hyperparameters({name: getattr(settings, name) for name in decisive})
            self.embedder = Embedder(self.model, settings.eval_batch_size)
        else:
            self.use_saved_model()

    def use_saved_model(self) -> None:
        self.model = storage.load_model(self.folder.model, **self._options)
        self.embedder = Embedder(self.model, self.settings.eval_batch_size)

    def _records(self, head: str) -> Records:
        if head in self.plan.datasets:
            records = RecordWriter(
                self.plan.datasets[head],
                self.plan.encoder.vocabulary,
                self.plan.extractor,
                max_seq_length=self.settings.max_seq_length,
                padding=self.settings.padding,
                pair_encoding=self.plan.spec.pair_encoding,
            ).cached()
        else:
            records = Records(Path(self.plan.config.settings["records_dir"]))
        if not self.trains:
            return records
        counts = records.meta.counts["train"]
        empty = ""
        if self.plan.spec.needs_parts:
            share = records.splits["train"].share_without(self.plan.spec.part_ids)
            empty = f", {share:.1%} with an empty mask (these pool all their word pieces)"
        _log.info(
            "Records: %s to train on, %s truncated%s",
            f"{counts.rows:,}",
            f"{counts.truncated:,}",
            empty,
        )
        return records

    def stepper(self, variables: Mapping[str, tf.Variable] | None = None) -> Stepper:
        """A stepper for the whole model, or for a few variables that sit on stored inputs."""
        if variables is not None:
            return Stepper(variables, self.devices)
        return Stepper(
            {name: weight.variable for name, weight in self.model.named_weights().items()},
            self.devices,
            self.settings.gradient_accumulation_steps,
            skip_overflows=self.settings.mixed_precision == "float16",
            bias_correction=self.settings.adam_bias_correction,
        )

    def weighted(self, objective: Objective) -> Objective:
        labels = self.model.heads[objective.name].spec.labels
        return (
            objective.balanced(len(labels))
            if labels and self.settings.class_weight == "balanced"
            else objective
        )

    def train(self, stage: Stage, stepper: Stepper) -> Progress:
        loop = Loop(stage, stepper, self.settings, self.folder.checkpoints, self.summaries)
        self.stages[stage.name] = loop.run()
        return self.stages[stage.name]

    def evaluate(
        self, head: Head, records: RecordFile, rows: np.ndarray, name: str, step: int
    ) -> Evaluation:
        """Scores rows, and shows the result in TensorBoard under `name`."""
        found = evaluation.evaluate(self.embedder, self.devices, head, records, rows)
        self.summaries.evaluation(name, found, step)
        sequences = records.sequences(rows[:_SAMPLES])
        masks = self.embedder(sequences).masks
        texts = [
            spelled(s, self.model.vocabulary, m) for s, m in zip(sequences, masks, strict=True)
        ]
        joined = [
            " / ".join(texts[i : i + head.sequences]) for i in range(0, len(texts), head.sequences)
        ]
        answers = (
            map(str, head.spec.target.spell(v[:_SAMPLES], 2)) for v in (found.gold, found.predicted)
        )
        self.summaries.samples(name, list(zip(joined, *answers, strict=True)), step)
        if learned := self.learned_weights():
            self.summaries.part_weights(learned, step)
        return found

    def learned_weights(self) -> dict[str, float] | None:
        if self.model.part_mask is None or self.model.spec.parts != "learned":
            return None
        return dict(zip(PARTS, self.model.part_mask.part_weights().numpy().tolist(), strict=True))

    def save_model(self, trained_on: Objective) -> None:
        """Fits the tagger, if the model needs parts, and writes `model/`."""
        if self.model.spec.needs_parts and self.settings.tagger_tokens:
            seen = sum(progress.examples for progress in self.stages.values())
            records = self.records[trained_on.name].splits["train"]
            tagger, stage = tagging.tagger_stage(
                self.model, self.devices, records, trained_on.rows, seen, self.settings
            )
            Loop(
                stage,
                self.stepper(tagging.variables_of(tagger)),
                self.settings,
                self.folder.checkpoints,
                self.summaries,
            ).run()
            self.model.attach(tagger)
        if self.folder.writable:
            storage.save_model(self.model, self.folder.model)

    def training_summary(self, global_step: int) -> dict[str, Any]:
        """What `config.json` says about a run that has finished training."""
        stages = {
            name: {
                "steps": done.step,
                "examples": done.examples,
                "seconds": round(done.seconds, 2),
                "examples_per_second": round(done.examples_per_second, 1),
            }
            for name, done in self.stages.items()
        }
        return {
            "global_step": global_step,
            "parameters": self.model.parameter_count(),
            "replicas": self.devices.replicas,
            "hardware": self.devices.hardware,
            "stages": stages,
            "part_weights": self.learned_weights(),
        }

    @property
    def global_step(self) -> int:
        return int((self.folder.config.training or {})["global_step"])


@contextlib.contextmanager
def open_session(plan: Plan[Any], folder: RunFolder) -> Iterator[Session[Any]]:
    devices = Devices(plan.settings)
    summaries = Summaries(
        folder.path / "tensorboard" if folder.writable and not plan.new_files else None
    )
    with devices.explaining_faults(), contextlib.closing(summaries):
        yield Session(plan, folder, devices, summaries)
