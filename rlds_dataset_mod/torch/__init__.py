"""PyTorch datasets over TFRecord files and robot datasets. None imports TensorFlow."""

from rlds_dataset_mod.errors import require_extra

require_extra("torch", "torch", __name__)

import rlds_dataset_mod.torch.collate  # noqa: E402, F401
from rlds_dataset_mod.torch.dataset import MultiTFRecordDataset, TFRecordDataset  # noqa: E402
from rlds_dataset_mod.torch.mixed import MixedDataset  # noqa: E402
from rlds_dataset_mod.torch.rlds import RLDSDataset  # noqa: E402
from rlds_dataset_mod.torch.steps import MixtureSampler, StepDataset  # noqa: E402
from rlds_dataset_mod.training.augmentation import Augmentation  # noqa: E402

__all__ = [
    "Augmentation",
    "MixedDataset",
    "MixtureSampler",
    "MultiTFRecordDataset",
    "RLDSDataset",
    "StepDataset",
    "TFRecordDataset",
]
