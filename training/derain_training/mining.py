"""Hard negative mining: find where a generator sees rain in the dry training frames."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from derain_training.data.store import MemmapImageStore
from derain_training.export import get_geometry
from derain_training.networks.unet import PatchUNet

BATCH_SIZE = 16


class HardNegativeMiner(nn.Module):
    """A module, so that its result is saved in checkpoints.

    `false_alarms` has a row for each dry frame: the highest presence probability, its row and column in the
    frame, and the frame's downscale factor. It is updated in place, on the CPU, where the sampler reads it.
    """

    false_alarms: Tensor

    def __init__(self, dry_frames: MemmapImageStore) -> None:
        super().__init__()
        self._dry_frames = dry_frames
        self.register_buffer("false_alarms", torch.zeros(len(dry_frames), 4))

    @torch.no_grad()
    def update_false_alarms(self, generator: PatchUNet) -> None:
        indices_by_size = defaultdict(list)
        for index, record in enumerate(self._dry_frames.records):
            indices_by_size[tuple(record["shape"][1:3])].append(index)
        for (height, width), indices in indices_by_size.items():
            geometry = get_geometry(generator, height, width)
            block_size = generator.multiple * geometry.downscale_factor
            for start in range(0, len(indices), BATCH_SIZE):
                batch = indices[start : start + BATCH_SIZE]
                frames = np.stack([geometry.preprocess_frame(self._dry_frames[index][0]) for index in batch])
                presence = generator(torch.from_numpy(frames).to(generator.wetness.device)).presence
                peaks, blocks = presence.sigmoid().cpu().flatten(1).max(1)
                rows, columns = blocks // presence.shape[2] + 0.5, blocks % presence.shape[2] + 0.5
                factors = torch.full_like(peaks, geometry.downscale_factor)
                self.false_alarms[batch] = torch.stack(
                    [peaks, rows * block_size, columns * block_size, factors], 1
                )
