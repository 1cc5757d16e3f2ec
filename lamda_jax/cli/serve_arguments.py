"""The flags of `lamda serve`."""

from typing import Any

from lamda_jax.cli.dialog_arguments import add_agent
from lamda_jax.cli.flags import add_command, add_model_on_devices


def add_serve_command(commands: Any) -> None:
    """The defaults are those of `serving.server.Settings`."""
    parser = add_command(
        commands, "serve", "serve:serve", "the dialog agent as a web page and an OpenAI-compatible API"
    )
    parser.conflict_handler = "resolve"  # The agent's --seed means something else here.
    add_model_on_devices(parser)
    add_agent(parser)

    summary = "If LAMDA_API_KEY is set, clients must send that key. Any address but loopback needs one."
    add = parser.add_argument_group("server", summary).add_argument
    add("--host", metavar="ADDRESS", help="default: 127.0.0.1")
    add("--port", type=int, help="0 takes a free one; default: 8000")
    add("--name", help="the model's name in the API; default: MODEL")
    add("--ratings", metavar="FILE", help="a SQLite file for the page's dialogs and ratings; made if it is missing")
    add("--max-requests", type=int, metavar="N", help="running or queued, before more get 429; default: 64")
    add("--seed", type=int, help="for requests that have none; default: a fresh one for each")

    add = parser.add_argument_group("another API", "MODEL is then a model's name there.").add_argument
    add("--endpoint", metavar="URL", help="an OpenAI-compatible API")
    add("--key-variable", metavar="NAME", help="the environment variable that holds that API's key")
    add("--max-calls", type=int, metavar="N", help="to it, until the server stops; default: 10,000")
