"""Training, export and evaluation of the generator that derain_ros runs."""
