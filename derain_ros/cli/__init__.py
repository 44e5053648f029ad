"""The subcommands of `derain`. Each imports heavy modules only as it runs, so that `--help` is quick."""
