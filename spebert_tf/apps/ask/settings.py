"""The settings of `spebert ask`."""

import urllib.parse
from dataclasses import dataclass

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import MAX_SEED, TableSettings
from spebert_tf.core.settings.options import option
from spebert_tf.data.tables.writing import check_output_name

_URL_ADVICE = "such as https://api.openai.com/v1, or http://localhost:11434/v1 for Ollama"


@dataclass(frozen=True, kw_only=True)
class AskSettings(TableSettings):
    llm_url: str | None = option(
        None,
        f"A server with OpenAI's chat API, {_URL_ADVICE}. The texts go there and nowhere else. "
        "Its key is read from $SPEBERT_LLM_KEY.",
    )
    llm_model: str | None = option(None, "The model's name on that server.")
    labels: str | None = option(
        None, "The labels, as a,b,c. A description may follow a name: 'refund=wants money back'."
    )
    questions: str | None = option(
        None,
        "Several questions for each request, as 'topic: a,b; tags[]: c,d', where [] allows several "
        "labels.",
    )
    project_dir: str | None = option(
        None,
        "A labelling project, for its labels and for examples. Default: without --labels, "
        "NAME.labels beside the file.",
    )
    max_examples: int = option(20, "The most rows of the project to show the LLM.", low=0)
    multi_label: bool = option(False, "A text can have any number of the labels.")
    none_label: str | None = option(None, 'Offer "none of these", under this name.')
    instructions: str | None = option(None, "What else the LLM should know, such as the question.")
    output_file: str | None = option(
        None, "A .tsv, .csv, .jsonl, .xlsx or .parquet file. Default: TSV on stdout."
    )
    dry_run: bool = option(False, "Show the prompt and count the tokens. Nothing is sent.")
    max_rows: int | None = option(
        None, "Ask only about so many rows: any spot checks, and a random sample.", low=1
    )
    seed: int = option(0, "Decides that sample.", low=0, high=MAX_SEED)
    only_unaccepted: bool = option(
        False, "In the output of `predict --min_precision`, ask only about rows not accepted."
    )
    retry_invalid: bool = option(False, "Ask again where an earlier reply was not a label.")
    concurrency: int = option(32, "The most requests in flight.", low=1, high=512)
    timeout: float = option(120.0, "The seconds that one request may take.", low=0.1)
    max_characters: int = option(8000, "A longer text is cut to this length.", low=1)
    max_tokens: int = option(2048, "The longest reply, with a model's reasoning.", low=1)

    def check(self) -> None:
        super().check()
        check_output_name(self.output_file)
        if not self.dry_run and not (self.llm_url and self.llm_model):
            raise SpebertError(
                f"Give --llm_model and --llm_url, {_URL_ADVICE}. The texts are sent there, so it "
                "has no default. --dry_run needs neither."
            )
        if self.llm_url and not _is_plain_address(self.llm_url):  # Not shown: it may hold a key.
            raise SpebertError(
                f"--llm_url must be a plain address, {_URL_ADVICE}. A key goes in $SPEBERT_LLM_KEY."
            )
        if self.labels and self.project_dir:
            raise SpebertError("Give --labels or --project_dir, not both.")
        if self.questions and (self.labels or self.project_dir or self.multi_label):
            raise SpebertError("--questions stands for --labels, --multi_label and --project_dir.")

    @property
    def base_url(self) -> str:
        return (self.llm_url or "").rstrip("/").removesuffix("/chat/completions")


def _is_plain_address(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_bare = url.isprintable() and not {*url} & {*"?# "} and "@" not in parts.netloc
    return parts.scheme in ("http", "https") and has_host and is_bare
