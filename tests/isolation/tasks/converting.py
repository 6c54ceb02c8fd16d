"""Tasks that use the real libraries, as a build's children do."""

import coremltools
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

# Starts OpenMP's pool in the warm parent, as an import may. A fork keeps none of its threads.
torch.set_num_threads(2)
torch.ones(1000, 1000).add(1).sum()


def _exported():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU()).eval()
    example = (torch.randn(2, 8),)
    return model, example, torch.export.export(model, example)


def multiply():
    ones = torch.ones(1000, 1000)
    return {"corner": (ones @ ones).add(1)[0, 0].item(), "threads": torch.get_num_threads()}


def to_coreml():
    program = _exported()[2].run_decompositions({})
    coremltools.convert(program, skip_model_load=True).save("model.mlpackage")


def to_executorch():
    model, example, program = _exported()
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    with open("model.pte", "wb") as file:
        lowered.write_to_file(file)
    method = Runtime.get().load_program("model.pte").load_method("forward")
    return (method.execute(example)[0] - model(*example)).abs().max().item()


def through_saved_files():
    model, example, program = _exported()
    torch.export.save(program, "model.pt2")
    torch.jit.script(model)._save_for_lite_interpreter("model.ptl")
    from torch.jit.mobile import _load_for_lite_interpreter

    loaded = torch.export.load("model.pt2").module(), _load_for_lite_interpreter("model.ptl")
    return [torch.equal(each(*example), model(*example)) for each in loaded]


def through_transformers():
    from transformers import AutoModel, BertConfig

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    model = AutoModel.from_config(BertConfig(vocab_size=16, **sizes)).eval()
    model.save_pretrained("bert")
    ids = torch.tensor([[1, 2, 3]])
    return torch.equal(AutoModel.from_pretrained("bert")(ids)[0], model(ids)[0])
