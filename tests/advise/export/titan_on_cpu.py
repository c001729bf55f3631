"""Trains each folder's recipe from weights.pt to trained.pt, with torchtitan's own Trainer.

That needs a GPU and a newer torch, so this replaces its device, FSDP, experts and attention kernel.
"""

import runpy
import sys
from unittest.mock import MagicMock

import torch
from torchtitan.tools import utils

utils.device_type, utils.device_module = "cpu", MagicMock()
utils.device_module.device_count.return_value = 1
utils.device_module.get_device_name.return_value = "cpu"
utils.device_module.get_device_properties.return_value.total_memory = 1
utils.device_module.memory_stats.return_value = {}
experts = sys.modules["torchtitan.models.common.dist_moe"] = MagicMock()
experts.DistMoeRoutedExperts.Config = MagicMock


def attend(query, key, value, block_mask, scale, enable_gqa, **_):
    first, positions = torch.tensor(0), torch.arange(query.shape[2])
    mask = block_mask.mask_mod(first, first, positions[:, None], positions[None])
    attention = torch.nn.functional.scaled_dot_product_attention
    return attention(query, key, value, mask, scale=scale, enable_gqa=enable_gqa), None


def train(folder):
    from torchtitan.distributed import utils as distributed
    from torchtitan.models.common.attention import FlexInnerAttention
    from torchtitan.models.common.decoder import Decoder

    distributed.set_pg_timeouts = Decoder._apply_fsdp = MagicMock()
    FlexInnerAttention._compiled_flex_attn = attend
    config = runpy.run_path(f"{folder}/torchtitan_recipe.py")["run"]()
    config.dataloader.shuffle, config.dump_folder = False, folder
    trainer = config.build()
    [model], adapter = trainer.engine.model_parts, trainer.engine.state_dict_adapter
    torch.save(adapter.to_hf(model.state_dict()), f"{folder}/initial.pt")
    model.load_state_dict(adapter.from_hf(torch.load(f"{folder}/weights.pt")))
    trainer.train()
    trainer.close()
    torch.save(adapter.to_hf(model.state_dict()), f"{folder}/trained.pt")


with torch.compiler.set_stance("force_eager"):
    for folder in sys.argv[1:]:
        train(folder)
