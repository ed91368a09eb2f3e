"""teacher-infer: run the teacher on every page."""

from docengine.detectors.postprocessing import TEACHER_VIEW_COUNT
from docengine.evaluation.folds import Folds
from docengine.geometry.regions import Regions
from docengine.storage.rows import regions_to_rows
from docengine.storage.schemas import TEACHER_REGIONS
from docengine.structures.page import Page
from stages import train_teacher
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_missing_supervision
from stages.runtime.detection import load_detector, read_detector_words, select_step_device


def run_teacher_inference(context: StepContext) -> None:
    """Write `teacher_regions` for a shard. A labelled page uses the fold model that did not train on it."""
    select_step_device(context)
    teacher_directory = context.workspace.get_output_path(train_teacher.TEACHER_DIRECTORY)
    folds = Folds.load(teacher_directory)
    words = read_detector_words(context, context.settings.teacher, context.pages)

    def detect_regions(page: Page) -> Regions:
        detector = load_detector(teacher_directory / folds.get_model_name(page))
        return detector.detect_regions(page, TEACHER_VIEW_COUNT, words.get(page))

    for page, regions in context.process_pages(detect_regions):
        context.write_rows(TEACHER_REGIONS, regions_to_rows(page, regions, context.classes, "teacher"))


STAGE = Stage(
    "teacher-infer",
    (
        Step(
            "teacher-infer",
            "running the teacher",
            run_teacher_inference,
            "shard",
            version=2,
            depends_on=("teacher",),
            index_inputs=("classes",),
            # Tracked through the output of `teacher`, which has the same inputs.
            untracked_dependencies=("ocr",),
            untracked_settings=("teacher.config", "teacher.options", "ocr.lang", "device"),
            tables=(TEACHER_REGIONS,),
            runs_detector=True,
            is_enabled=train_teacher.has_teacher,
        ),
    ),
    get_missing_prerequisite=get_missing_supervision,
    get_skip_reason=train_teacher.explain_missing_teacher,
)
