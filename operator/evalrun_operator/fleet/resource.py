"""An EvalFleet as the API server holds it, and the EvalRuns that it owns."""

from functools import cached_property

from evalrun_api.base import GROUP
from evalrun_api.fleet.checkpoints import CheckpointsStatus
from evalrun_api.fleet.expansion import Member
from evalrun_api.fleet.spec import EvalFleet, EvalFleetSpec
from evalrun_api.fleet.status import (
    FLEET_ANNOTATION,
    FLEET_LABEL,
    FLEET_UID_LABEL,
    STEP_LABEL,
    EvalFleetStatus,
)
from evalrun_operator.objects import CustomResource, Json, short_hash
from evalrun_operator.run import booking
from evalrun_operator.run.resource import Run

_TEMPLATE_ANNOTATION = f"{GROUP}/template"


class Fleet(CustomResource):
    @cached_property
    def spec(self) -> EvalFleetSpec:
        """Raises ValidationError for the faults that a CRD's schema cannot express."""
        return EvalFleetSpec.model_validate(self.body["spec"])

    @cached_property
    def manifest(self) -> EvalFleet:
        head = {field: self.body[field] for field in ("apiVersion", "kind", "metadata")}
        return EvalFleet.model_validate(head | {"spec": self.spec})

    @cached_property
    def status(self) -> EvalFleetStatus:
        return EvalFleetStatus.model_validate(self.body.get("status", {}))

    @cached_property
    def record(self) -> CheckpointsStatus | None:
        """What still holds of the recorded checkpoints under the present spec."""
        if (watched := self.spec.checkpoints) is None:
            return None
        source = short_hash([watched.uri.rstrip("/"), watched.pattern, self.spec.template.rerun])
        kept = self.status.checkpoints
        return kept if kept and kept.source == source else CheckpointsStatus(source=source)

    @cached_property
    def _template_hash(self) -> str:
        return short_hash(self.spec.template.model_dump(mode="json", exclude_defaults=True))

    def gave_template_to(self, run: Run) -> bool:
        given: str | None = run.body["metadata"].get("annotations", {}).get(_TEMPLATE_ANNOTATION)
        return given == self._template_hash

    def child_metadata(self, name: str) -> Json:
        """None of the fleet's own labels and annotations: Argo CD and Flux would prune what carried them."""
        return {
            "name": name,
            "namespace": self.key.namespace,
            "labels": {FLEET_LABEL: self.label, FLEET_UID_LABEL: self.uid},
            "annotations": {FLEET_ANNOTATION: self.key.name},
            "ownerReferences": [self.reference | {"controller": True}],
        }

    def run_body(self, member: Member, existing: Run | None) -> Json:
        metadata = dict(existing.body["metadata"]) if existing else self.child_metadata(member.name)
        metadata["annotations"] = metadata.get("annotations", {}) | {
            _TEMPLATE_ANNOTATION: self._template_hash
        }
        if self.spec.runs_per_engine == 1 or not booking.is_possible(member.spec):
            metadata["annotations"].pop(booking.ENGINE_ANNOTATION, None)
        elif existing is None or existing.ended:  # one that is under way may have a Job of its own
            metadata["annotations"][booking.ENGINE_ANNOTATION] = booking.UNASSIGNED
        if member.checkpoint:
            metadata["labels"] = metadata["labels"] | {STEP_LABEL: str(member.checkpoint.step)}
        spec = member.spec.model_dump(mode="json", exclude_defaults=True)
        return {"apiVersion": self.body["apiVersion"], "kind": "EvalRun", "metadata": metadata, "spec": spec}
