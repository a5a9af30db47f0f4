"""The models again, from PyTorch's stock layers alone, holding a memlab model's weights."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class StockMLP(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.shape = ours.shape
        layers = []
        for layer in ours.layers:
            layers += [nn.Linear(layer.in_features, layer.out_features), nn.ReLU()]
            layers[-2].load_state_dict(layer.state_dict())
        self.net = nn.Sequential(*layers[:-1])

    def forward(self, inputs, targets):
        x = F.one_hot(inputs, self.shape.input_vocabulary).float().flatten(1)
        return self.net(x).view(len(x), -1, self.shape.target_vocabulary)


class StockTransformer(nn.Module):
    def __init__(self, ours, dropout=0.0):
        super().__init__()
        first, (length, width) = ours.layers[0], ours.positions.shape
        layer = nn.TransformerDecoderLayer(
            width, first.self_attention.heads, first.up.out_features, dropout, batch_first=True
        )
        self.decoder = nn.TransformerDecoder(layer, len(ours.layers))
        self.embedding = nn.Embedding.from_pretrained(ours.embedding.weight.data.clone(), False)
        self.head = nn.Linear(width, ours.shape.target_vocabulary)
        self.head.load_state_dict(ours.head.state_dict())
        if isinstance(ours.positions, nn.Parameter):
            self.positions = nn.Parameter(ours.positions.data.clone())
        else:
            waves = [
                (f, 10_000 ** (-i / width))
                for i in range(0, width, 2)
                for f in (math.sin, math.cos)
            ]
            self.positions = torch.tensor(
                [[f(p * rate) for f, rate in waves] for p in range(length)]
            )
        for stock, own in zip(self.decoder.layers, ours.layers, strict=True):
            copy_attention(stock.self_attn, own.self_attention)
            copy_attention(stock.multihead_attn, own.cross_attention)
            copy_rest(stock, own, "norm1", "norm2", "norm3")

    def forward(self, inputs, targets):
        filler = self.embedding.num_embeddings - 1
        inputs = F.pad(inputs, (0, len(self.positions) - inputs.shape[1]), value=filler)
        x = self.embedding(inputs) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return self.head(self.decoder(x, x, tgt_mask=mask))[:, : targets.shape[1]]


class StockGPT(nn.Module):
    def __init__(self, ours):
        super().__init__()
        width = ours.positions.shape[1]
        self.embedding = nn.Embedding.from_pretrained(ours.embedding.weight.data.clone(), False)
        self.positions = nn.Parameter(ours.positions.data.clone())
        self.blocks = nn.ModuleList()
        for own in ours.blocks:
            stock = nn.TransformerEncoderLayer(
                width,
                own.attention.heads,
                own.up.out_features,
                0.0,
                "gelu",
                batch_first=True,
                norm_first=True,
            )
            copy_attention(stock.self_attn, own.attention)
            copy_rest(stock, own, "norm1", "norm2")
            self.blocks.append(stock)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, ours.head.out_features)
        self.head.load_state_dict(ours.head.state_dict())

    def forward(self, inputs, targets):
        x = self.embedding(torch.cat([inputs, targets], 1)[:, :-1]) + self.positions
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1]))
        return self.head(self.norm(x))[:, -targets.shape[1] :]


STOCK = {"mlp": StockMLP, "transformer": StockTransformer, "gpt": StockGPT}


def copy_attention(stock, own):
    projections = own.query, own.key, own.value
    stock.in_proj_weight.data.copy_(torch.cat([p.weight for p in projections]))
    stock.in_proj_bias.data.copy_(torch.cat([p.bias for p in projections]))
    stock.out_proj.load_state_dict(own.out.state_dict())


def copy_rest(stock, own, *norms):
    for theirs, ours in [("linear1", "up"), ("linear2", "down"), *zip(norms, norms, strict=True)]:
        getattr(stock, theirs).load_state_dict(getattr(own, ours).state_dict())
