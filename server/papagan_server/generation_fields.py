"""The fields that the generating APIs share: sampling, stopping, constraints and the cache's scope."""

import hashlib
import json
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from papagan.api import Model
from papagan.engine.constraint import Constraint
from papagan.errors import RequestError
from papagan.generation import GenerationRequest
from papagan.sampling import Sampling
from papagan_server import limits
from papagan_server.bodies import Body, Fields, refuse
from papagan_server.store import Store

_SAMPLING_FIELDS = [field.name for field in fields(Sampling)]

# Fields of other servers and other routes that would change the answer, with the values that would not.
# A route that does not declare one refuses any other value.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["typical_p", "typ_p", "tfs_z", "length_penalty", "best_of", "n", "num_beams"], (1,)),
    **dict.fromkeys(["add_generation_prompt", "skip_special_tokens", "include_reasoning", "do_sample"], (True,)),
    **dict.fromkeys(["top_n_sigma", "reasoning_budget", "repeat_last_n", "dry_penalty_last_n"], (-1,)),
    **dict.fromkeys(
        """
        mirostat mirostat_mode top_a xtc_probability dynatemp_range smoothing_factor no_repeat_ngram_size samplers
        use_beam_search min_tokens min_new_tokens max_new_tokens num_predict options format thinking
        thinking_token_budget bad_words allowed_token_ids logits_processors custom_logit_processor structural_tag
        grammar_lazy grammar_triggers include_stop_str_in_output no_stop_trim stop_regex stop_sequences
        truncate_prompt_tokens prompt_logprobs prompt_embeds n_probs echo suffix chat_template chat_template_kwargs
        continue_final_message documents system system_prompt tools functions add_special_tokens lora lora_path
        lora_request audio modalities mcp_servers container conversation background
        context_management
        """.split(),  # noqa: SIM905
        (False, "", [], {}),
    ),
    **dict.fromkeys(["moderation", "web_search_options"], ()),
    "response_format": ({"type": "text"},),
}


class NamedSchema(Fields):
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")


class Format(NamedSchema):
    """Chat puts the schema under `json_schema`; the other APIs put it beside `type`."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = Field(default="answer", max_length=256)
    json_schema: NamedSchema | None = None

    def value(self, param: str) -> dict[str, Any] | None:
        """The schema that the output must fit, if any."""
        if self.type == "text":
            return None
        schema = (self.json_schema or self).schema_
        if schema is None and self.type == "json_schema":
            raise RequestError(f"{param} has the type json_schema but no schema.", param)
        return {"type": "object"} if schema is None else schema


_Schema = dict[str, Any] | str
_Labels = Annotated[list[str], Field(fail_fast=True)]


class StructuredOutputs(Fields):
    """As vLLM spells it. Give one."""

    json_: _Schema | None = Field(default=None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: _Labels | None = None
    grammar: str | None = Field(default=None, description="Lark or GBNF.")

    @model_validator(mode="before")
    @classmethod
    def _refuse_others(cls, data: Any) -> Any:
        for name, value in data.items() if isinstance(data, dict) else ():
            if value and name not in ("json", "json_object", "regex", "choice", "grammar"):
                raise refuse(f"structured_outputs.{name[:40]}", "give json, json_object, regex, choice or grammar")
        return data


class StreamOptions(Fields):
    include_usage: bool = False
    continuous_usage_stats: bool = Field(default=False, description="Put the usage so far on every chunk.")


_Short = Annotated[str, Field(max_length=limits.STOP_CHARACTERS)]
Stops = Annotated[list[_Short], Field(max_length=limits.STOPS, fail_fast=True)]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class GenerationBody(Body):
    """A sampling field that is absent takes the model's default. `Sampling` checks the ranges not given here."""

    PARAMS: ClassVar[dict[str, str]] = {}  # this API's names for the neutral request's fields, where they differ

    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, description="0 or -1 is off.")
    min_p: float | None = None
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    repetition_penalty: float | None = None
    dry_multiplier: float | None = None
    dry_base: float | None = None
    dry_allowed_length: int | None = None
    dry_sequence_breakers: list[_Short] | None = Field(default=None, fail_fast=True)
    logit_bias: dict[int, float] | None = Field(default=None, max_length=limits.LOGIT_BIASES, fail_fast=True)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    max_tokens: int | None = Field(default=None, ge=-1, description="-1 is the room left in the context.")
    max_completion_tokens: int | None = Field(default=None, ge=-1)
    max_output_tokens: int | None = Field(default=None, ge=-1)
    stop: Annotated[Stops, BeforeValidator(_listed, json_schema_input_type=_Short | Stops)] = Field([])
    stop_token_ids: list[int] = Field(default=[], max_length=limits.STOPS, fail_fast=True)
    ignore_eos: bool = False
    structured_outputs: StructuredOutputs | None = None
    cache_salt: Any = ""
    prompt_cache_key: Any = ""
    safety_identifier: Any = ""
    user: Any = ""
    # The same settings as older vLLM, llama.cpp and SGLang spell them.
    guided_json: _Schema | None = None
    guided_regex: str | None = None
    guided_choice: _Labels | None = None
    guided_grammar: str | None = None
    json_schema: _Schema | None = None
    regex: str = ""
    grammar: str = ""
    ebnf: str = ""
    n_predict: int | None = Field(default=None, ge=-1)
    repeat_penalty: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, data: Any) -> Any:
        declared = cls.model_fields
        for name, value in data.items() if isinstance(data, dict) else ():
            if value is None or name in declared:
                continue
            harmless = _UNSUPPORTED.get(name, () if name.startswith("guided_") else (value,))
            if value not in harmless:
                raise refuse(name[:40], "it would change the answer, and this route cannot honour it")
        return data

    def resolve(self, model: Model, store: Store) -> None:
        """Spell out what only the model or the key's store can give, if this API has such a thing."""

    def neutral(self) -> GenerationRequest:
        """The request in no protocol's spelling."""
        raise NotImplementedError

    def schema_field(self) -> tuple[str, Format]:
        """This API's own field for a JSON schema, with its name."""
        raise NotImplementedError

    def own_name(self, param: str | None) -> str | None:
        """The field of this body that an error about the neutral request's `param` blames."""
        if param == "constraint":
            return next(iter(self._constraints()), "tools")
        return self.PARAMS.get(param or "", param)

    def token_cap(self) -> int | None:
        for name in ("max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"):
            if getattr(self, name) is not None:
                return getattr(self, name)
        return None

    def settings(self) -> dict[str, Any]:
        """The fields of `GenerationRequest` that every API spells alike."""
        sampling = {name: getattr(self, name) for name in _SAMPLING_FIELDS}
        if self.repetition_penalty is None:
            sampling["repetition_penalty"] = self.repeat_penalty
        constraints = self._constraints()
        if len(constraints) > 1:
            first, second, *_ = constraints
            raise RequestError(f"An answer follows one constraint, but {first} and {second} are both set.", second)
        users = [self.cache_salt, self.prompt_cache_key, self.safety_identifier, self.user]
        kind, value = next(iter(constraints.values()), (None, None))
        return {
            "sampling": sampling,
            "max_tokens": self.token_cap(),
            "stop": [stop for stop in self.stop if stop],
            "stop_token_ids": self.stop_token_ids,
            "ignore_eos": self.ignore_eos,
            "constraint": kind and kind(value),
            "scope": hashlib.sha256(json.dumps(users).encode()).hexdigest()[:32],
        }

    def _constraints(self) -> dict[str, tuple[Any, Any]]:
        """Those that are set, by field: the constructor and its argument."""
        name, format = self.schema_field()
        outputs = self.structured_outputs or StructuredOutputs()
        given = {
            name: (Constraint.json, format.value(name)),
            "structured_outputs.json": (Constraint.json, outputs.json_),
            "structured_outputs.json_object": (Constraint.json, {"type": "object"} if outputs.json_object else None),
            "structured_outputs.regex": (Constraint.regex, outputs.regex),
            "structured_outputs.choice": (Constraint.choice, outputs.choice),
            "structured_outputs.grammar": (Constraint.grammar, outputs.grammar),
            "guided_json": (Constraint.json, self.guided_json),
            "guided_regex": (Constraint.regex, self.guided_regex),
            "guided_choice": (Constraint.choice, self.guided_choice),
            "guided_grammar": (Constraint.grammar, self.guided_grammar),
            "json_schema": (Constraint.json, self.json_schema),
            "regex": (Constraint.regex, self.regex or None),
            "grammar": (Constraint.grammar, self.grammar or None),
            "ebnf": (Constraint.grammar, self.ebnf or None),
        }
        return {field: pair for field, pair in given.items() if pair[1] is not None}
