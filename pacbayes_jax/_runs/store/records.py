"""A finished run as the content of result.json, and back. docs/reference/runs.md describes the keys."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from pacbayes_jax._methods.evidence import Evidence, Failure, GroupCounts, Measure, Record, Sample
from pacbayes_jax._methods.own_evidence import OwnEvidence
from pacbayes_jax._methods.pac_bayes.evidence import AsPublished, NetworkEvidence, TestErrors
from pacbayes_jax._methods.pac_bayes.fixed_network import ClassBound, FixedBound
from pacbayes_jax._methods.rates.evidence import Described, Point, Rate, RatesEvidence
from pacbayes_jax._methods.rates.rule import Rule
from pacbayes_jax.bounds import Certificate, HoldoutBound
from pacbayes_jax.bounds._draw_plans import Choice, Plan
from pacbayes_jax.data._input_format import EncoderRecord, InputFormat, TargetScaling, Unknown
from pacbayes_jax.data._packing import Member
from pacbayes_jax.data._tables.columns import Column

FORMAT = 1

Json = dict[str, Any]


def as_json(value: Any) -> Any:
    """Returns dataclasses and named tuples as dictionaries, at any depth."""
    if isinstance(value, Choice):
        return {**value.plan._asdict(), "chosen": list(value.chosen)}
    if isinstance(value, Column):
        return value.as_json()
    if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
        value = value._asdict() if isinstance(value, tuple) else vars(value)  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        return {str(name): as_json(each) for name, each in value.items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value


def written(record: Record, space: str) -> Json:
    sample, failure = record.sample, record.failure
    names = ("name", "fingerprint", "test_size", "class_counts", "groups", "notes")
    data = {name: as_json(getattr(sample, name)) for name in names}
    return {
        "format": FORMAT,
        **({} if space == "weights" else {"space": space}),
        **_evidence_written(record.evidence, space),
        "diverged": failure
        and {name: each for name, each in failure._asdict().items() if each not in (None, "")},
        "majority_class_error": sample.baseline if sample.measure.has_classes else None,
        **(
            {}
            if sample.measure.has_classes
            else {"task": sample.measure._asdict() | {"baseline": sample.baseline}}
        ),
        "seconds": dict.fromkeys(("train", "certify")) | dict(record.seconds),
        "data": data | ({"corruption": sample.corruption} if space == "functions" else {}),
        "assumptions": list(sample.assumptions),
        **({"inputs": inputs_written(sample.inputs)} if sample.inputs else {}),
        "weights_fingerprint": record.weights_fingerprint,
        "device": record.device,
        "versions": dict(record.versions),
        **({"adaptive": True} if record.adaptive else {}),
    }


def inputs_written(inputs: InputFormat) -> Json:
    """Leaves out what only some kinds of data have."""
    optional = ("encoder", "white_level", "packing", "target_packing", "target_size", "target_scaling")
    found = {
        name: each
        for name, each in as_json(inputs).items()
        if name not in optional or each != getattr(InputFormat, name)
    }
    if encoder := found.get("encoder"):
        absent = {
            "code": not encoder.pop("is_function"),
            "padded": not encoder["padded"],
            "state": encoder["state"] is None,
        }
        found["encoder"] = {
            name: each
            for name, each in (encoder | {"state": encoder["state"] or None}).items()
            if not absent.get(name)
        }
    return found if inputs.shape or not inputs.encoder else {"encoder": found["encoder"]}


def read(stored: Json) -> Record:
    """`stored` must have been through `migrate`."""
    data, task = stored["data"], stored.get("task") or {}
    sample = Sample(
        name=data["name"],
        fingerprint=data["fingerprint"],
        test_size=data["test_size"],
        measure=_made(Measure, task),
        baseline=task["baseline"] if task else stored["majority_class_error"],
        notes=tuple(data["notes"]),
        assumptions=tuple(stored["assumptions"]),
        class_counts=data.get("class_counts"),
        groups=_maybe(GroupCounts, data.get("groups")),
        inputs=_inputs(stored["inputs"]) if stored.get("inputs") else None,
        corruption=data.get("corruption", 0.0),
    )
    failure = _maybe(Failure, stored["diverged"])
    return Record(
        sample,
        None if failure else _evidence(stored),
        failure,
        {stage: seconds for stage, seconds in (stored["seconds"] or {}).items() if seconds is not None},
        stored.get("weights_fingerprint"),
        stored.get("device", ""),
        stored.get("versions", {}),
        bool(stored.get("adaptive")),
    )


def _evidence_written(evidence: Any, space: str) -> Json:
    if space == "weights":
        return as_json(evidence or NetworkEvidence())
    if space == "predictor":
        return {"bound": evidence.point.overall["error"].limit, "rates": as_json(evidence)}
    if space == "own":
        return {"evidence": as_json(evidence)}
    if evidence is None:
        return {"bound": None, "rigorous": False, "sgd": None}
    numbers = {
        name: each
        for name, each in as_json(evidence.certificate).items()
        if name not in ("assumptions", "notes")
    }
    sgd = {
        "test_error": evidence.sgd_test_error,
        "fitted": len(evidence.fitted),
        "runs": as_json(evidence.networks),
    }
    return numbers | {"sgd": sgd if evidence.networks else None}


def _evidence(stored: Json) -> Evidence:
    if stored.get("space") == "predictor":
        return _rates(stored["rates"])
    if stored.get("space") == "own":
        return _made(
            OwnEvidence,
            stored["evidence"],
            bounds=lambda table: {int(size): bound for size, bound in table.items()},
        )
    if stored.get("space") == "functions":
        from pacbayes_jax._methods.function_space.evidence import KernelCertificate, KernelEvidence, SgdRun

        numbers = {name: each for name, each in stored.items() if name not in ("assumptions", "notes")}
        networks = tuple(_made(SgdRun, each) for each in (stored["sgd"] or {}).get("runs", ()))
        return KernelEvidence(_made(KernelCertificate, numbers), networks, stored.get("knows_drawing", True))
    return _made(
        NetworkEvidence,
        stored,
        certificate=lambda each: _made(Certificate, each),
        holdout=lambda each: _made(HoldoutBound, each),
        network=lambda network: _made(
            FixedBound,
            network,
            draw=lambda draw: Choice(Plan(draw["blocks"], draw["candidates"]), tuple(draw["chosen"])),
            per_class=lambda classes: {name: _made(ClassBound, each) for name, each in classes.items()},
        ),
        as_published=lambda each: _made(
            AsPublished, each, true_certificate=lambda true: _made(Certificate, true)
        ),
        test_error=lambda each: _made(TestErrors, each),
        rates=_rates,
    )


def _rates(stored: Json) -> RatesEvidence:
    def by_name(rates: Json) -> dict[str, Rate]:
        return {name: _made(Rate, each) for name, each in rates.items()}

    def point(each: Json) -> Point:
        subgroups = {name: by_name(rates) for name, rates in each["subgroups"].items()}
        return _made(
            Point, each | {"subgroups": subgroups}, rule=lambda rule: _made(Rule, rule), overall=by_name
        )

    return _made(
        RatesEvidence,
        stored,
        points=lambda points: {int(size): point(each) for size, each in points.items()},
        predictor=lambda each: _made(Described, each, classes=tuple),
    )


def _inputs(stored: Json) -> InputFormat:
    def packing(members: list[Json]) -> tuple[Member, ...]:
        return tuple(_made(Member, each, shape=tuple) for each in members)

    def encoder(each: Json) -> EncoderRecord:
        state = {"state": each["state"] or {}} if "state" in each else {}
        return _made(EncoderRecord, each | state | {"is_function": "code" in each})

    return _made(
        InputFormat,
        stored,
        classes=tuple,
        shape=tuple,
        columns=lambda columns: tuple(_made(Column, each) for each in columns),
        unknown=lambda each: _made(Unknown, each),
        encoder=encoder,
        packing=packing,
        target_packing=packing,
        target_scaling=lambda each: _made(TargetScaling, each),
    )


def _made(kind: Any, stored: Mapping[str, Any], **readers: Callable[[Any], Any]) -> Any:
    """Makes a dataclass or a named tuple of the keys that it knows. `readers` make its typed parts."""
    names = getattr(kind, "_fields", None) or [each.name for each in dataclasses.fields(kind)]
    known = {name: stored[name] for name in names if name in stored}
    for name, value in known.items():
        if kind.__annotations__.get(name) in (int, float) and not isinstance(value, int | float):
            raise TypeError(f"{kind.__name__.lower()}.{name} is {value!r}, which is no number")
    typed = {name: reader(known[name]) for name, reader in readers.items() if known.get(name) is not None}
    return kind(**known | typed)


def _maybe(kind: Any, stored: Mapping[str, Any] | None) -> Any:
    return _made(kind, stored) if stored else None
