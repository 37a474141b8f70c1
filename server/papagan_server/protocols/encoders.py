"""OpenAI's `POST /v1/embeddings`, and `POST /v1/rerank` as Cohere and Jina spell it."""

import base64
import secrets
from concurrent.futures import Future
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field

from papagan_server import limits
from papagan_server.bodies import Fields, refuse
from papagan_server.encoding import EncoderBody, encode
from papagan_server.openapi import takes

if TYPE_CHECKING:
    from papagan.encoders import Encoded, Encoder

router = APIRouter()

_Texts = Annotated[list[str], Field(min_length=1, max_length=limits.ENCODED_TEXTS, fail_fast=True)]


def _as_texts(given: Any) -> Any:
    if isinstance(given, list) and given and isinstance(given[0], int | list):
        raise refuse(
            "input",
            "send text, as token ids from another model's tokenizer would give wrong vectors "
            "(in LangChain, set check_embedding_ctx_length=False)",
        )
    return [given] if isinstance(given, str) else given


class EmbeddingBody(EncoderBody):
    input: Annotated[_Texts, BeforeValidator(_as_texts, json_schema_input_type=str | _Texts)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
    prompt_name: str | None = Field(None, description="One of the model's own prompts, such as `query`.")
    input_type: str | None = Field(None, description="Another spelling of `prompt_name`.")

    def start(self, encoder: "Encoder") -> Future["Encoded"]:
        prompt_name = self.prompt_name or self.input_type
        return encoder.start_embed(self.input, prompt_name=prompt_name, dimensions=self.dimensions, truncate=self.cuts)

    def reply(self, encoded: "Encoded") -> dict[str, Any]:
        if self.encoding_format == "base64":
            vectors = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in encoded.values]
        else:
            vectors = encoded.values.tolist()
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return {"object": "list", "data": data}


class Document(Fields):
    text: str


def _as_document(given: Any) -> Any:
    return {"text": given} if isinstance(given, str) else given


_Document = Annotated[Document, BeforeValidator(_as_document, json_schema_input_type=str | Document)]


class RerankBody(EncoderBody):
    query: str
    documents: list[_Document] = Field(min_length=1, max_length=limits.ENCODED_TEXTS, fail_fast=True)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = True

    def start(self, encoder: "Encoder") -> Future["Encoded"]:
        return encoder.start_rerank(self.query, [document.text for document in self.documents], truncate=self.cuts)

    def reply(self, encoded: "Encoded") -> dict[str, Any]:
        results = []
        for index in (-encoded.values).argsort(kind="stable")[: self.top_n].tolist():
            document = {"document": {"text": self.documents[index].text}} if self.return_documents else {}
            results.append({"index": index, "relevance_score": float(encoded.values[index])} | document)
        return {"id": f"rerank-{secrets.token_hex(16)}", "results": results}


@router.post("/v1/embeddings", openapi_extra=takes(EmbeddingBody))
async def create_embeddings(request: Request) -> Response:
    """A vector for each text."""
    return await encode(request, EmbeddingBody, "embed")


@router.post("/v1/rerank", openapi_extra=takes(RerankBody))
async def rerank(request: Request) -> Response:
    """The documents, from the most relevant to the query to the least."""
    return await encode(request, RerankBody, "rerank")
