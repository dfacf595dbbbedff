"""Writes a folder for transformers or, where it has no such head, for sentence-transformers."""

import dataclasses
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.export import huggingface_layouts as layouts
from spebert_tf.export.huggingface_layouts import LINEAR_HEADS, Tensors
from spebert_tf.hub import families
from spebert_tf.hub.sentence_modules import EXPORT_FILE
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.model_folder.trained import EXPORT_VERSION


def export(
    model: StoredModel, folder: Path, *, head: str | None = None, overwrite: bool = False
) -> str:
    """Writes the folder for one head, by default the first, and says how to get its answers."""
    spec = model.spec
    chosen = spec.head(head or spec.heads[0].name)
    _check_model(spec, chosen)
    _check_target(folder, overwrite)
    tensors = dict(model.weights)
    as_classifier = (
        chosen.kind in LINEAR_HEADS
        and layouts.has_pooler(spec)
        and spec.pooling == "cls"
        and not (spec.dense or chosen.input_norm or model.vocabulary.prompt)
    )
    with files.atomic(folder.absolute()) as scratch:
        pad_id = layouts.write_tokenizer(scratch, model)
        first, last = model.vocabulary.cls_id, model.vocabulary.sep_id
        ids = {"pad": pad_id, "cls": first, "bos": first, "sep": last, "eos": last}
        config = {f"{role}_token_id": index for role, index in ids.items()}
        config |= families.hub_config(spec.encoder)
        if as_classifier:
            layouts.write_classifier(scratch, spec, chosen, config, tensors)
        else:
            layouts.write_encoder(scratch, spec, config, tensors)
            layouts.write_modules(scratch, model, chosen, tensors)
        usage = _usage(folder, chosen, tensors, as_classifier=as_classifier)
        files.write_text(scratch / "README.md", f"Exported by spebert_tf.\n\n{usage}\n")
        description = {
            "format_version": EXPORT_VERSION,
            "head": chosen.name,
            "labels": layouts.output_names(chosen),
            "thresholds": chosen.thresholds,
            "model": _for_loading_back(spec, chosen, tensors),
            "files": sorted(path.name for path in scratch.iterdir()),
        }
        files.write_json(scratch / EXPORT_FILE, description)
    return usage


def _for_loading_back(spec: ModelSpec, head: HeadSpec, tensors: Tensors) -> dict[str, Any]:
    """What the libraries' own files cannot say. model_folder/trained.py reads it."""
    # Held-out figures need the training rows' embeddings, which a folder for the hub must not have.
    kind = "softmax" if head.kind == "logistic" else head.kind
    written = dataclasses.replace(head, kind=kind, held_out=None)
    line = [tensors.get(f"heads.{head.name}.{part}") for part in ("weight", "bias")]
    return {
        "head": dataclasses.asdict(written),
        "pair_encoding": spec.pair_encoding,
        "normalize": spec.normalize,
        "cosine": [x.item() for x in line if x is not None and head.kind not in LINEAR_HEADS],
    }


def _check_model(spec: ModelSpec, head: HeadSpec) -> None:
    if spec.fusion != "none":
        raise SpebertError(
            "This model pools sentence parts, which transformers cannot. Train it with "
            "--fusion=none, or export with --format=onnx."
        )
    if head.kind in LINEAR_HEADS and spec.sequences_of(head) == 2:
        raise SpebertError(
            f"The head {head.name} reads two embeddings side by side, which neither library's "
            "folder can describe. Choose another --head, or export with --format=onnx."
        )


def _check_target(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise SpebertError(f"--export_dir={folder} is a file. Choose a new folder.")
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    ours = set()
    if EXPORT_FILE in present:
        earlier = files.read_versioned(folder / EXPORT_FILE, EXPORT_VERSION)
        ours = {EXPORT_FILE, *earlier.get("files", ())}
    if foreign := sorted(present - ours):
        raise SpebertError(
            f"--export_dir={folder} holds other files ({some(foreign, 3)}). Choose a new folder."
        )
    if present and not overwrite:
        raise SpebertError(f"--export_dir={folder} already holds an export. Pass --overwrite.")


def _usage(folder: Path, head: HeadSpec, tensors: Tensors, *, as_classifier: bool) -> str:
    encode = f"SentenceTransformer({str(folder)!r}).encode({'pairs' if head.is_pair else 'texts'})"
    if head.kind in LINEAR_HEADS:
        if as_classifier:
            usage = (
                f"transformers.pipeline('text-classification', {str(folder)!r}, truncation=True) "
                "loads it."
            )
        else:
            usage = f"{encode} gives a column for each of the labels in {EXPORT_FILE}."
        if head.kind == "bins":
            usage += " The score is the mean of the labels, weighted by their probabilities."
        if head.thresholds:
            usage += f" To get the run's labels, apply the thresholds in {EXPORT_FILE}."
        return usage
    usage = f"SentenceTransformer({str(folder)!r}).encode(texts) gives embeddings. For a pair, "
    if (name := f"heads.{head.name}.weight") not in tensors:
        low, high = head.score_range or (0, 1)
        return f"{usage}the score is {high - low:g} * cosine + {low:g}."
    line = f"{tensors[name].item():.7g} * cosine + {tensors[f'heads.{head.name}.bias'].item():.7g}"
    if head.kind == "cosine_logistic":
        return f"{usage}the second label's probability is sigmoid(10 * ({line}))."
    return f"{usage}the score is {line}."
