"""The HTTP API and its page. `serving.server.serve` starts them; all but this file needs the serve extra."""
