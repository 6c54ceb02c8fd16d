"""A text goes in, and an embedding comes out that is near those of texts that mean the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F

from packhouse_shared.config.sample_files import Item
from packhouse_shared.errors import InputError
from packhouse_shared.task_file import Answer, TaskFile
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.sources.embedding import EMBEDDING, Embedding, is_sentence_model
from packhouse_workers.sources.model import InputSpec, SourceModel
from packhouse_workers.tasks.parts.one_call import OneCallTask
from packhouse_workers.tasks.parts.texts import TextPacker, TextTask, mask_of
from packhouse_workers.tasks.protocol import Observed
from packhouse_workers.verify.runtime import Runtime

# Neighbours whose similarities differ by this share of the nearest's lead over the average are a tie.
_TIE = 0.05
_MOST_NEIGHBOURS = 2000


class SentenceSimilarity(TextTask):
    def decode(self, outputs: Tensors, item: Item) -> Answer:
        return {"embedding": outputs[EMBEDDING][0].tolist()}

    def figures(self, observed: Observed) -> dict[str, float | None]:
        true = torch.tensor([case.truth["embedding"] for case, _ in observed], dtype=torch.float64)
        found = torch.tensor([answer["embedding"] for _, answer in observed], dtype=torch.float64)
        if true.shape != found.shape:
            return {"cosine": 0.0}
        figures: dict[str, float | None] = {"cosine": min(float(F.cosine_similarity(true, found).min()), 1)}
        if len(observed) > 2:
            figures["neighbour_agreement"] = _same_neighbours(
                true[:_MOST_NEIGHBOURS], found[:_MOST_NEIGHBOURS]
            )
        return figures | {"length_error": float((found.norm(dim=1) / true.norm(dim=1) - 1).abs().max())}


def _same_neighbours(true: torch.Tensor, found: torch.Tensor) -> float:
    def similarities(rows: torch.Tensor) -> torch.Tensor:
        return (F.normalize(rows) @ F.normalize(rows).T).fill_diagonal_(-2)

    wanted = similarities(true)
    chosen = wanted.gather(1, similarities(found).argmax(1, keepdim=True))[:, 0]
    best, average = wanted.amax(1), (wanted.sum(1) + 2) / (len(true) - 1)
    return float((best - chosen <= _TIE * (best - average).abs()).double().mean())


class _Packer(TextPacker):
    task_class, outputs = SentenceSimilarity, (EMBEDDING,)

    @classmethod
    def suits(cls, source: SourceModel) -> bool:
        return bool(source.folder and is_sentence_model(source.folder)) and cls.reads_text(source)

    def finish(self) -> SourceModel:
        folder, options = self.source.folder, self.options
        own = Embedding.read(folder) if folder and is_sentence_model(folder) else Embedding()
        self._embedding = replace(
            own,
            poolings=[options.pooling] if options.pooling else own.poolings,
            normalizes=own.normalizes if options.normalize is None else options.normalize,
        )
        self.prefix = own.prompt if options.prompt is None else options.prompt
        self.lowercase = own.lowercase
        return super().finish()

    def longest(self) -> int:
        return self._embedding.max_length or super().longest()

    def describe(self, inputs: Mapping[str, Sequence[InputSpec]]) -> TaskFile:
        if self.prefix and not self._embedding.pools_prompt:
            prompt = self.own_tokenizer(self.prefix, return_special_tokens_mask=True)["special_tokens_mask"]
            self._embedding.skipped_tokens = len(prompt) - prompt[-1]
        return super().describe(inputs)

    def finished(self, results: Tensors, inputs: Tensors) -> Tensors:
        states = results.get("last_hidden_state", next(iter(results.values())))
        if states.dim() not in (2, 3) or "logits" in results:
            raise InputError(
                "task: sentence-similarity needs a model that gives a vector for the text or for each token, "
                f"and this gives {', '.join(f'{name} {list(each.shape)}' for name, each in results.items())}"
            )
        return {EMBEDDING: self._embedding(states, mask_of(inputs))}

    def pipeline(self, task: OneCallTask, eager: Runtime) -> Callable[[Item], Answer]:
        folder = self.source.folder
        if not (folder and is_sentence_model(folder) and task.file.text):
            return self.eager_pipeline(task, eager)
        from sentence_transformers import SentenceTransformer

        self.reference = "sentence-transformers"
        model = SentenceTransformer(
            str(folder), device="cpu", local_files_only=True, model_kwargs=_LOADING, trust_remote_code=False
        )
        model.max_seq_length = task.file.text.max_length
        options = {"prompt": self.options.prompt, "normalize_embeddings": bool(self.options.normalize)}
        return lambda item: {"embedding": model.encode(str(item.content), **options).tolist()}


_LOADING = {"dtype": torch.float32, "attn_implementation": "eager", "use_safetensors": True}
PACKER = _Packer
