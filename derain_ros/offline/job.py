"""Deraining one file, in this process, a worker process or a Dask worker, and running many such jobs."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from derain_ros.offline.images import derain_image
from derain_ros.offline.inputs import InputKind, is_bag_directory
from derain_ros.offline.options import JobOptions
from derain_ros.offline.plan import Job
from derain_ros.offline.prefetch import count_usable_cores, map_with_prefetch
from derain_ros.offline.provenance import Provenance
from derain_ros.offline.runners import run_in_processes, run_on_cluster
from derain_ros.offline.shutdown import raise_on_sigterm
from derain_ros.offline.summary import JobResult
from derain_ros.utils.atomic import atomic_path
from derain_ros.utils.errors import SettingsError, summarize_exception

_MAX_IMAGE_THREAD_COUNT = 8  # bounds the images in memory


def run_jobs(
    jobs: Sequence[Job], options: JobOptions, process_count: int = 1, scheduler: str | None = None
) -> Generator[JobResult, None, None]:
    """Yield each job's result. Closing the generator stops the jobs that are still running."""
    run = partial(run_job, options=options)
    if scheduler:
        yield from run_on_cluster(run, jobs, _make_failure, scheduler)
    elif process_count > 1:
        run_in_worker = partial(run, write_context=raise_on_sigterm)
        yield from run_in_processes(run_in_worker, jobs, _make_failure, process_count)
    else:  # images overlap one another; a recording overlaps its own frames
        image_jobs = (job for job in jobs if job.kind is InputKind.IMAGE)
        thread_count = min((options.processor.threads or count_usable_cores()) + 1, _MAX_IMAGE_THREAD_COUNT)
        with map_with_prefetch(run, image_jobs, thread_count) as results:
            yield from results
        yield from (run(job, show_progress=True) for job in jobs if job.kind is not InputKind.IMAGE)


def run_job(
    job: Job,
    options: JobOptions,
    show_progress: bool = False,
    *,
    write_context: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> JobResult:
    """An error in this file is returned in the result. Only an invalid model or setting raises one."""
    if job.kind is None:
        return _make_failure(job, job.error)
    if os.path.isdir(job.target) and not is_bag_directory(job.target):
        return _make_failure(
            job, f"the output {job.target} is a directory; move it, or choose another output"
        )
    provenance = Provenance.from_options(options, job.kind)
    if os.path.exists(job.target) and not options.overwrite:
        return _check_existing_output(job, provenance)
    options.processor.load()
    result = JobResult(str(job.source), show_progress)
    try:
        with write_context():
            with atomic_path(job.target) as temporary_path:
                _write_output(job, temporary_path, options, result)
                provenance = replace(provenance, error=result.error)
                # The record must be true wherever the process is killed: before or after the rename.
                is_stale = job.target.exists() and Provenance.read(job.target) != provenance
                (Provenance(error="replacing it was interrupted") if is_stale else provenance).write(
                    job.target
                )
            if is_stale:
                provenance.write(job.target)
        result.is_written = True
    except SettingsError:
        raise
    except Exception as error:  # parsers fail on damaged files with exceptions that share no base class
        result.error = _describe_error(error, job)
    finally:
        result.close_progress()
    return result


def _write_output(job: Job, path: Path, options: JobOptions, result: JobResult) -> None:
    # Importing PyAV or the bag libraries takes longer than deraining an image.
    if job.kind is InputKind.IMAGE:
        derain_image(job.source, path, options, result)
    elif job.kind is InputKind.VIDEO:
        from derain_ros.offline.videos import derain_video

        derain_video(job.source, path, options, result)
    elif options.compare:
        from derain_ros.offline.bags.comparison_video import render_comparison_video

        render_comparison_video(job.source, path, options, result)
    else:
        from derain_ros.offline.bags.derain import derain_bag

        derain_bag(job.source, path, options, result)


def _check_existing_output(job: Job, expected: Provenance) -> JobResult:
    actual = Provenance.read(job.target)
    if actual.error:
        problem = f"is incomplete ({actual.error})"
    elif differences := actual.list_differences(expected):
        problem = f"was made with a different {', '.join(differences)}"
    else:
        return JobResult(str(job.source), is_skipped=True)
    return _make_failure(job, f"the output {job.target} {problem}; pass --overwrite to replace it")


def _make_failure(job: Job, message: str) -> JobResult:
    return JobResult(str(job.source), error=message)


def _describe_error(error: Exception, job: Job) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return summarize_exception(error)
    return error.strerror if error.filename == str(job.source) else f"{error.strerror} (for {job.target})"
