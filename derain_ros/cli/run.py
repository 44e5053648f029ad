"""Derain images, videos and bags: one file, or directories of them."""

import argparse
from contextlib import closing
from dataclasses import replace

from derain_ros.cli.batch_options import (
    add_parallelism_options,
    add_processor_options,
    add_stream_options,
    create_job_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="IN", help="images, videos, bags, or directories of them")
    add("-o", "--output", required=True, metavar="OUT", help="a directory, or the new name of a single input")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    add("--compare", action="store_true", help="write before, after and mask side by side; a bag as a video")
    add("--json", action="store_true", help="print the summary as JSON")
    add_processor_options(parser, has_method=True)
    add_stream_options(parser, has_mode=True)

    add = parser.add_argument_group("bags").add_argument
    add("--topics", nargs="+", action="extend", metavar="TOPIC", help="derain only these camera topics")
    add("--replace", action="store_true", help="put the derained frames on the original topics")
    add("--write-mask", action="store_true", help="add each camera's mask topic")
    add_parallelism_options(parser)


def run(args: argparse.Namespace) -> int:
    from derain_ros.offline.job import run_jobs
    from derain_ros.offline.plan import plan_jobs
    from derain_ros.offline.shutdown import interrupt_on_sigterm
    from derain_ros.offline.summary import Summary

    plan = plan_jobs(args.inputs, args.output, compare=args.compare, overwrite=args.overwrite)
    process_count = min(args.jobs, len(plan.jobs))
    options = replace(
        create_job_options(args, process_count),
        overwrite=args.overwrite,
        compare=args.compare,
        topics=tuple(topic for text in args.topics or () for topic in text.split(",") if topic),
        replace=args.replace,
        write_mask=args.write_mask,
    )
    with (
        interrupt_on_sigterm(),
        closing(run_jobs(plan.jobs, options, process_count, args.scheduler)) as results,
    ):
        summary = Summary.from_results(results, len(plan.jobs), plan.ignored_paths)
    print(summary.to_json() if args.json else summary)
    return 1 if summary.failures else 0
