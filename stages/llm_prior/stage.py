"""The llm-prior stage: infer regions from text, with the local prior and, if configured, an LLM."""

from docengine.documents.loader import load_components
from docengine.execution.parallel import run_isolated
from docengine.priors.local.version import LOCAL_PRIOR_FORMAT_VERSION
from docengine.storage.rows import components_to_row
from docengine.storage.schemas import INK, PAGE_DOUBTS, PRIOR_REGIONS
from docengine.workspace.reader import QUERY_LOG_DIRECTORY
from docengine.workspace.workspace import Workspace
from stages.llm_prior import llm_queries, local_prior, mask_estimator
from stages.runtime.context import StepContext
from stages.runtime.definitions import Stage, Step, get_file_state, get_missing_supervision


def write_components(context: StepContext) -> None:
    """Write the connected components of each page to the table `ink`."""
    for page, components in context.process_pages(lambda page: run_isolated(load_components, page)):
        context.write_rows(INK, [components_to_row(page, components)])


def _get_answers_file_state(workspace: Workspace) -> dict[str, object]:
    answers = workspace.settings.llm.answers
    return {"llm.answers": get_file_state(workspace.resolve_path(answers) if answers else None)}


STAGE = Stage(
    "llm-prior",
    (
        Step(
            "ink",
            "finding connected components",
            write_components,
            "shard",
            version=2,
            tables=(INK,),
            is_parallel=True,
        ),
        mask_estimator.STEP,
        Step(
            "local-model",
            "training the local prior",
            local_prior.train_on_labels,
            "labelled",
            depends_on=("ocr", "ink"),
            index_inputs=("classes", "labels"),
            version=LOCAL_PRIOR_FORMAT_VERSION,
            output_directory=local_prior.SUPERVISED_PRIOR_DIRECTORY,
            is_enabled=lambda settings, index: index.has_labels,
        ),
        Step(
            "doubts",
            "ranking pages for the LLM",
            local_prior.score_page_uncertainty,
            "shard",
            depends_on=("ocr", "ink", "local-model"),
            index_inputs=("splits",),
            tables=(PAGE_DOUBTS,),
            is_parallel=True,
            is_enabled=lambda settings, index: index.has_labels and settings.llm.is_enabled,
        ),
        Step(
            "llm",
            "querying the LLM",
            llm_queries.query_llm,
            "all",
            version=2,
            depends_on=("ocr", "ink", "outlines", "doubts"),
            index_inputs=("classes", "descriptions", "splits"),
            settings=(
                "llm.model",
                "llm.api_base",
                "llm.max_pages",
                "llm.max_usd",
                "llm.max_tokens",
                "llm.parameters",
                "inputs.class_map",
            ),
            external_inputs=_get_answers_file_state,
            untracked_settings=(
                "llm.answers",  # `external_inputs` tracks the file
                "inputs.sample",  # tracked through the pages
                # These apply only to requests that are not yet in the cache.
                "llm.concurrency",
                "llm.timeout",
                "llm.input_usd_per_million",
                "llm.output_usd_per_million",
            ),
            tables=(PRIOR_REGIONS,),
            output_directory=QUERY_LOG_DIRECTORY,
            is_enabled=lambda settings, index: settings.llm.is_enabled,
        ),
        Step(
            "taught-model",
            "distilling the LLM into the local prior",
            local_prior.train_on_llm_answers,
            "labelled",
            depends_on=("ocr", "ink", "local-model", "llm"),
            index_inputs=("classes", "labels"),
            settings=("ocr",),
            version=LOCAL_PRIOR_FORMAT_VERSION,
            output_directory=local_prior.DISTILLED_PRIOR_DIRECTORY,
            is_enabled=lambda settings, index: settings.llm.is_enabled,
        ),
        Step(
            "local-prior",
            "applying the local prior",
            local_prior.apply_local_prior,
            "shard",
            depends_on=("ocr", "ink", "outlines", "local-model", "taught-model"),
            index_inputs=("classes",),
            tables=(PRIOR_REGIONS,),
            is_parallel=True,
            is_enabled=lambda settings, index: index.has_labels or settings.llm.is_enabled,
        ),
    ),
    get_missing_prerequisite=get_missing_supervision,
)
