"""Consistency of the source registry with the table schemas and the pipeline."""

import pytest

from docengine.storage.schemas import FUSED_REGIONS, TABLES
from docengine.structures.region_source import FUSION_PROFILES, REGION_SOURCES
from stages.pipeline import STAGES

STORED_SOURCES = {name: source for name, source in REGION_SOURCES.items() if source.table}


@pytest.mark.parametrize("source", STORED_SOURCES.values(), ids=list(STORED_SOURCES))
def test_source_step_writes_source_table(source):
    steps = {step.name: step for stage in STAGES for step in stage.steps}
    assert TABLES[source.table] in steps[source.step].tables


@pytest.mark.parametrize("source", STORED_SOURCES.values(), ids=list(STORED_SOURCES))
def test_shared_table_has_source_column(source):
    is_shared = sum(other.table == source.table for other in STORED_SOURCES.values()) > 1
    assert not is_shared or "source" in TABLES[source.table].schema.names


@pytest.mark.parametrize("name", FUSION_PROFILES)
def test_fusion_source_has_required_columns_and_valid_profile(name):
    profile = FUSION_PROFILES[name]
    assert {f"{name}_id", f"{name}_score", f"{name}_weight"} <= set(FUSED_REGIONS.schema.names)
    assert sum(profile.refinement_prior) == pytest.approx(1)
    assert profile.fallback_source in (None, *FUSION_PROFILES)
    if profile.role == "detector":
        assert {"variance", "embedding"} <= set(TABLES[STORED_SOURCES[name].table].schema.names)
