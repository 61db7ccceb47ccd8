"""Tiny models of many architectures, each as one case that takes a step of training."""

import functools

import torch
from torch.utils import _pytree as pytree

VOCABULARY = 64
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
TWO_STACKS = {"decoder_layers": 1, "decoder_attention_heads": 4, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
T5 = {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 1, "decoder_start_token_id": 0}
TEXT = {
    "CausalLM": {
        "gpt2": {},
        "llama": {},
        "mixtral": {"num_local_experts": 4},
        "qwen3_moe": {"num_experts": 4, "head_dim": 8, **EXPERTS},
        "gemma2": {"head_dim": 8, "sliding_window": 4},
        "gpt_neox": {},
        "falcon": {},
        "bloom": {},
        "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
        "phi3": {},
        "mamba": {"state_size": 4},
    },
    "MaskedLM": {
        "bert": {},
        "albert": {"embedding_size": 16},
        "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
        "longformer": {"attention_window": 4},
        "convbert": {"embedding_size": 32},
        "fnet": {},
        "modernbert": {"cls_token_id": 1, "sep_token_id": 2},
    },
    "Seq2SeqLM": {"t5": T5, "bart": TWO_STACKS},
}
DETECTOR = {"weights_backbone": None, "num_classes": 3, "min_size": 64, "max_size": 64}
FEW_BOXES = {"rpn_post_nms_top_n_train": 8, "box_batch_size_per_image": 8}
TORCHVISION = {
    "resnet18": {},
    "mobilenet_v3_small": {},
    "shufflenet_v2_x0_5": {},
    "squeezenet1_1": {},
    "efficientnet_b0": {},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
    "maskrcnn_resnet50_fpn": DETECTOR | FEW_BOXES,
    "ssdlite320_mobilenet_v3_large": {"weights_backbone": None, "num_classes": 3},
}
TIMM = {
    "test_vit": {"img_size": 64},
    "test_convnext": {},
    "test_nfnet": {},
    "test_byobnet": {},
    "test_mambaout": {},
    "swin_tiny_patch4_window7_224": {"img_size": 64, "embed_dim": 24, "depths": (2, 2), "num_heads": (2, 2)},
    "mobilevit_xxs": {},
    "xcit_nano_12_p16_224": {"img_size": 64, "depth": 2},
}


def groups(device, most):
    makers = {name: functools.partial(from_transformers, task) for task, names in TEXT.items() for name in names}
    makers |= dict.fromkeys(TORCHVISION, from_torchvision) | dict.fromkeys(TIMM, from_timm)
    return {name: functools.partial(cases_of, make, name, device) for name, make in makers.items()}


def cases_of(make, name, device):
    yield "step", functools.partial(train, *make(name, device))


def train(model, forward):
    outputs = [leaf for leaf in pytree.tree_leaves(forward()) if isinstance(leaf, torch.Tensor)]
    sum(output.square().mean() for output in outputs if output.requires_grad).backward()
    torch.optim.AdamW(model.parameters()).step()
    return outputs, [parameter.grad for parameter in model.parameters()], dict(model.state_dict())


def from_transformers(task, name, device):
    import transformers

    config = transformers.AutoConfig.for_model(name, **SIZES | TEXT[task][name])
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config).to(device).train()
    ids = torch.randint(3, VOCABULARY, (2, 12), device=device)
    mask = torch.ones_like(ids)
    mask[0, -3:] = 0
    return model, lambda: dict(model(input_ids=ids, attention_mask=mask, labels=ids))


def from_torchvision(name, device):
    import torchvision

    model = torchvision.models.get_model(name, **TORCHVISION[name]).to(device)
    images = torch.rand(2, 3, 64, 64, device=device)
    if ".detection." not in type(model).__module__:
        return model, lambda: model(images)
    target = {
        "boxes": torch.tensor([[4.0, 4, 40, 40], [20, 10, 60, 50]], device=device),
        "labels": torch.tensor([1, 2], device=device),
        "masks": torch.randint(2, (2, 64, 64), dtype=torch.uint8, device=device),
    }
    return model, lambda: model(list(images), [target, target])


def from_timm(name, device):
    import timm

    model = timm.create_model(name, num_classes=5, **TIMM[name]).to(device)
    images = torch.rand(2, 3, 64, 64, device=device)
    return model, lambda: model(images)
