"""What a server takes on, under text-embeddings-inference's names."""

from dataclasses import dataclass

from spebert_tf.settings.options import Options, option


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    max_concurrent_requests: int = option(128, "Further requests get 429.", low=1)
    max_client_batch_size: int = option(256, "A request with more inputs gets 413.", low=1)
    payload_limit: int = option(2_000_000, "A body of more bytes gets 413.", low=1)
    max_batch_tokens: int = option(2048, "About how much waiting work runs together.", low=1)
    max_explained_characters: int = option(
        50_000, "A request to explain more, in all its texts, gets 413.", low=1
    )
    show_training_rows: bool = option(
        False, "Add a run's nearest training rows to explanations. Any client can then read them."
    )
    keep_alive_seconds: int = option(
        620, "How long an idle connection stays open. Keep it above a load balancer's.", low=1
    )
    cors_allow_origin: str | None = option(
        None, "The origins whose pages may call the server, with commas between them, or *."
    )
