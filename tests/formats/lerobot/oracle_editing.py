"""What the oracle does with an edited dataset: reads it, merges it with a recording, and trains on it."""

import hashlib

import torch
from frames import number_of
from lerobot.configs.types import FeatureType
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy

IS_V3 = hasattr(LeRobotDataset, "finalize")
CAMERA = "observation.images.camera"


def rows(root, backend="torchcodec"):
    """Each row's action and task, the number that its camera shows, and a hash of each video's frame."""
    dataset = LeRobotDataset("local/data", root, video_backend=backend)
    colour = next(key for key in dataset.meta.video_keys if "depth" not in key)
    return [
        {
            "action": item["action"].tolist(),
            "task": item["task"],
            "number": number_of(255 * item[colour].permute(1, 2, 0).numpy()),
            "depth": item["observation.images.depth"].mean().item()
            if "observation.images.depth" in item
            else None,
            **{
                key: hashlib.sha256(item[key].numpy().tobytes()).hexdigest()
                for key in dataset.meta.video_keys
            },
        }
        for item in (dataset[row] for row in range(len(dataset)))
    ]


def merged_rows(root, recorded, target):
    """Before version 3.0, lerobot has no merge, and joins datasets with equal features as it loads them."""
    datasets = [LeRobotDataset("local/data", folder) for folder in (root, recorded)]
    if not IS_V3:
        assert datasets[0].features == datasets[1].features
        return rows(root) + rows(recorded)
    from lerobot.datasets.dataset_tools import merge_datasets

    merge_datasets(datasets, "local/merged", target)
    return rows(target)


def losses(roots):
    """Of two steps of a small ACT on each dataset, normalised with its statistics."""
    if IS_V3:
        from lerobot.policies.act.processor_act import make_act_pre_post_processors
        from lerobot.utils.feature_utils import dataset_to_policy_features
    else:
        from lerobot.datasets.utils import dataset_to_policy_features
        from lerobot.policies.normalize import Normalize

    policy, found = None, {}
    for root in roots:
        dataset = LeRobotDataset("local/data", root, delta_timestamps={"action": [0, 1 / 30]})
        if policy is None:
            features = dataset_to_policy_features(dataset.features)
            config = ACTConfig(
                input_features={key: features[key] for key in (CAMERA, "observation.state")},
                output_features={key: f for key, f in features.items() if f.type is FeatureType.ACTION},
                chunk_size=2,
                n_action_steps=2,
                dim_model=16,
                dim_feedforward=16,
                n_heads=1,
                n_encoder_layers=1,
                use_vae=False,
                pretrained_backbone_weights=None,
                device="cpu",
            )
            policy = ACTPolicy(config) if IS_V3 else ACTPolicy(config, dataset.meta.stats)
            optimiser = torch.optim.SGD(policy.model.action_head.parameters(), 0.01)
            policy.model.backbone.requires_grad_(False)
        if IS_V3:
            prepare = make_act_pre_post_processors(config, dataset.meta.stats)[0]
        else:
            prepare, stated = dict, (config.normalization_mapping, dataset.meta.stats)
            policy.normalize_inputs = Normalize(config.input_features, *stated)
            policy.normalize_targets = Normalize(config.output_features, *stated)
        found[root.name] = []
        for _, batch in zip(range(2), torch.utils.data.DataLoader(dataset, 2), strict=False):
            loss = policy.forward(prepare(batch))[0]
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            found[root.name].append(loss.item())
    return found


def examine(folder):
    """FOLDER/edits are like FOLDER/recorded, and FOLDER/others are only read."""
    recorded, edits = folder / "recorded", sorted((folder / "edits").iterdir())
    everything = [recorded, *edits, *(folder / "others").iterdir()]
    return {
        "rows": {
            backend: {root.name: rows(root, backend) for root in everything}
            for backend in ("torchcodec", "pyav")
        },
        "merged": {root.name: merged_rows(root, recorded, folder / "merged" / root.name) for root in edits},
        "losses": losses(edits),
    }
