import os

# Set before TensorFlow, TFDS, gcsfs, botocore or Ray is imported: each would try outside hosts.
os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    TF_CPP_MIN_LOG_LEVEL="3",
    CUDA_VISIBLE_DEVICES="",
)

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """Files that other people wrote, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
