"""The models and routes that work on one label store: the main folder's, or an independent reading's."""

from fastapi import APIRouter

from pleura.annotation.service import AnnotationService
from pleura.server.dmri.correction_routes import CorrectionRoutes
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.datastore_routes import DatastoreRoutes
from pleura.server.dmri.infers import PropagationTask, ProposalTask, RefineTask, SegmentationTask, SpreadTask
from pleura.server.dmri.model_routes import ModelRoutes
from pleura.server.dmri.subject_routes import SubjectRoutes


def built_in_tasks(annotation: AnnotationService) -> dict[str, ProposalTask]:
    """Auto-run takes the first. SmartEdit is not offered: it sends no mask, so it would wipe edits."""
    return {
        "propagation": PropagationTask(annotation),
        "segmentation": SegmentationTask(annotation),
        "refine": RefineTask(annotation),
        "spread": SpreadTask(annotation),
    }


def label_routers(datastore: StudiesDatastore, annotation: AnnotationService) -> list[APIRouter]:
    return [
        DatastoreRoutes(datastore, annotation).router,
        SubjectRoutes(annotation).router,
        ModelRoutes(annotation).router,
        CorrectionRoutes(annotation).router,
    ]
