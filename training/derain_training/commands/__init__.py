"""One module for each subcommand of `derain-train`."""
