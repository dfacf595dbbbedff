"""Serves a model over HTTP, in the API of text-embeddings-inference and OpenAI's embeddings."""

import logging
from dataclasses import dataclass
from pathlib import Path

from spebert_tf.apps.server.settings import Defaults, Limits
from spebert_tf.cli.inputs import ParserFlag
from spebert_tf.core.settings.options import option
from spebert_tf.inference import loading

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ServeFlags(Limits, Defaults, ParserFlag):
    host: str = option("127.0.0.1", "The address to listen on. Any other needs an API key.")
    port: int = option(8080, "0 takes any free port.", low=0, high=65535)
    api_key: str | None = option(None, "Clients' bearer token. Default: $SPEBERT_API_KEY.")
    raw_text: bool = option(False, "Read HTML tags and quoted mail as text too.")
    served_model_name: str | None = option(
        None, "How OpenAI's routes and /info call the model. Default: its folder's name."
    )


def run(flags: ServeFlags) -> None:
    from spebert_tf.apps.hosting import Site
    from spebert_tf.apps.server.app import make_app

    with (
        Site(flags.host, flags.port, flags.api_key) as site,
        loading.load(
            flags.model_dir, parser=flags.parser, fusion=flags.fusion, raw_text=flags.raw_text
        ) as predictor,
    ):
        app = make_app(
            predictor,
            flags,
            site,
            name=Path(flags.model_dir).resolve().name,
            served_model_name=flags.served_model_name,
            defaults=flags,
        )
        predictor.encode("The first call is the slow one.")
        _log.info("Serving on %s; /docs describes the routes", site.url)
        site.run(app, keep_alive=flags.keep_alive_seconds)
