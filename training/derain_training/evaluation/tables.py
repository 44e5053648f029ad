"""The results of `derain-train evaluate` as tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from derain_training.evaluation.contrast import ErasureStats
from derain_training.evaluation.dry import UNCORRUPTED, DryEvaluationResult
from derain_training.evaluation.false_positives import FalsePositiveStats
from derain_training.evaluation.flicker import FlickerStats
from derain_training.evaluation.lights import LightStats
from derain_training.evaluation.markdown import Table
from derain_training.evaluation.metrics import METRICS
from derain_training.evaluation.wet import RegionScore, WetEvaluationResult

_FALSE_POSITIVE_COLUMNS = [
    "Bit-identical",
    "Scenes changed",
    "Worst PSNR, dB",
    "Worst 16×16 patch, dB",
    "Frame with that patch",
]
_LIGHT_COLUMNS = [
    "Frames changed",
    "Lights in the dry part: kept",
    "Lights at a drop: retained",
    "At full brightness: wet",
    "At full brightness: derained",
]
_FLICKER_COLUMNS = ["Frames changed", "Switches", "Frame difference: dry", "Wet", "Derained"]


def build_metric_table(before: Mapping[str, float], after: Mapping[str, float]) -> Table:
    rows = []
    for name, (label, color_space, better_direction, decimals) in METRICS.items():
        values = [f"{scores[name]:.{decimals}f}" for scores in (before, after)]
        change = f"{after[name] - before[name]:+.{decimals}f}"
        rows.append([name, label, color_space, better_direction, *values, change])
    return Table(["Key", "Metric", "Scored on", "Better", "Input", "Output", "Change"], rows)


def build_dry_tables(results: Sequence[DryEvaluationResult]) -> list[Table]:
    """Corruptions and small objects are pooled over the sources. A table with no rows is omitted."""
    small_objects: dict[str, ErasureStats] = defaultdict(ErasureStats)
    for result in results:
        for name, stats in result.small_objects.items():
            small_objects[name] += stats
    tables = [
        Table(
            ["Dry frames", *_FALSE_POSITIVE_COLUMNS],
            [[result.source, *_format_false_positives([result.faults[UNCORRUPTED]])] for result in results],
        ),
        Table(
            ["Corrupted dry frames", *_FALSE_POSITIVE_COLUMNS],
            [
                [name, *_format_false_positives([result.faults[name] for result in results])]
                for name in results[0].faults
                if name != UNCORRUPTED
            ],
        ),
        Table(
            ["Night frames with drops", *_LIGHT_COLUMNS],
            [[result.source, *_format_lights(result.lights)] for result in results if result.lights.frames],
        ),
        build_erasure_table("Small objects in the dry part", small_objects),
        Table(
            ["Video with static drops", *_FLICKER_COLUMNS],
            [[result.source, *_format_flicker(result.flicker)] for result in results if result.flicker],
        ),
    ]
    return [table for table in tables if table.rows]


def build_wet_tables(results: Sequence[WetEvaluationResult]) -> list[Table]:
    tables = [
        Table(
            ["Wet frames", "Frames changed", "Scenes changed"],
            [
                [
                    result.source,
                    _format_fraction(result.changed_frame_count, result.frame_count),
                    _format_fraction(result.changed_scene_count, result.scene_count),
                ]
                for result in results
            ],
        ),
        Table(
            ["Wet frames", "Region", "Contrast removed", "Tint, output / input"],
            [
                [result.source, name, *_format_region(score)]
                for result in results
                for name, score in result.regions.items()
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def build_erasure_table(title: str, stats_by_name: Mapping[str, ErasureStats]) -> Table:
    rows = [[name, _format_fraction(s.erased_count, s.object_count)] for name, s in stats_by_name.items()]
    return Table([title, "Lost half their contrast"], rows)


def _format_fraction(count: int, total: int) -> str:
    """0.0% means none and 100.0% means all, whatever the rounding."""
    if not total:
        return "none found"
    percentage = 100 * count / total
    if 0 < count < total:
        percentage = min(max(percentage, 0.1), 99.9)
    return f"{percentage:.1f}% ({count} of {total})"


def _format_false_positives(stats: Sequence[FalsePositiveStats]) -> list[str]:
    fractions = [
        _format_fraction(sum(s.identical for s in stats), sum(s.frames for s in stats)),
        _format_fraction(sum(s.changed_scene_count for s in stats), sum(s.scene_count for s in stats)),
    ]
    worst = min(stats, key=lambda s: s.worst_patch_psnr)
    if worst.worst_frame is None:
        return [*fractions, "–", "–", "–"]
    worst_psnr = min(s.worst_psnr for s in stats)
    return [*fractions, f"{worst_psnr:.1f}", f"{worst.worst_patch_psnr:.1f}", worst.worst_frame]


def _format_lights(stats: LightStats) -> list[str]:
    counts_at_drops = stats.at_drops_still_there, stats.at_drops_bright_before, stats.at_drops_bright_after
    return [
        _format_fraction(stats.frames_changed, stats.frames),
        _format_fraction(stats.clear_kept, stats.clear),
        *(_format_fraction(count, stats.at_drops) for count in counts_at_drops),
    ]


def _format_flicker(stats: FlickerStats) -> list[str]:
    differences = stats.dry_change, stats.wet_change, stats.output_change
    return [
        _format_fraction(stats.frames_changed, stats.frames),
        str(stats.switches),
        *(f"{difference:.2f}" for difference in differences),
    ]


def _format_region(score: RegionScore) -> list[str]:
    return [
        "–" if score.contrast_removed is None else f"{score.contrast_removed:.0%}",
        "–" if score.tint_ratio is None else f"{score.tint_ratio:.2f}",
    ]
