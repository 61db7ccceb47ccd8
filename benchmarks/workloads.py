"""Five training workloads on generated data. Each builder returns a model and its loss function."""

import torch
from torch.nn.functional import cross_entropy


def labels(classes, *shape):
    return torch.randint(classes, shape, device="cuda")


def resnet50():
    from torchvision import models

    model, images, classes = models.resnet50(), torch.randn(128, 3, 224, 224, device="cuda"), labels(1000, 128)
    return model, lambda model: cross_entropy(model(images), classes)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(vocab_size=50304))
    tokens = labels(50304, 8, 1024)
    return model, lambda model: model(tokens, labels=tokens).loss


def small_bert():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"vocab_size": 83828, "hidden_size": 312, "intermediate_size": 600, "max_position_embeddings": 2048}
    config = BertConfig(num_hidden_layers=3, num_attention_heads=12, num_labels=10, **sizes)
    with torch.device("cuda"):
        model = BertForSequenceClassification(config)
    tokens, classes = labels(83828, 32, 256), labels(10, 32)
    mask = (torch.arange(256, device="cuda") < 30 + labels(226, 32, 1)).long()
    return model, lambda model: model(tokens, attention_mask=mask, labels=classes).loss


def deeplabv3():
    from torchvision.models.segmentation import deeplabv3_resnet50

    model = deeplabv3_resnet50(weights=None, weights_backbone=None)
    images, regions = torch.randn(8, 3, 256, 256, device="cuda"), labels(21, 8, 256, 256)
    return model, lambda model: cross_entropy(model(images)["out"], regions)


def gcn():
    from torch_geometric.nn import GCN

    nodes = 170_000
    model, features = GCN(128, 256, 3, 40), torch.randn(nodes, 128, device="cuda")
    edges, classes = labels(nodes, 2, 1_200_000), labels(40, nodes)
    return model, lambda model: cross_entropy(model(features, edges), classes)


WORKLOADS = {builder.__name__: builder for builder in (resnet50, gpt2, small_bert, deeplabv3, gcn)}
IN_BFLOAT16 = {"resnet50", "gpt2", "deeplabv3"}


def build(name):
    """Return a function that takes one AdamW step."""
    torch.manual_seed(0)
    model, compute_loss = WORKLOADS[name]()
    optimizer = torch.optim.AdamW(model.cuda().parameters(), lr=1e-4)
    if torch.distributed.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)

    def step():
        with torch.autocast("cuda", torch.bfloat16, enabled=name in IN_BFLOAT16):
            loss = compute_loss(model)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step
