import random

import pytest

from docengine.geometry.boxes import compute_box_areas
from docengine.priors.llm.prompt import LlmRequest
from docengine.priors.llm.response_parsing import parse_response
from tests.priors.llm.pages import CLASSES, build_prose_page

REQUEST = LlmRequest.from_content(build_prose_page(10), CLASSES)
VALID_ROW = '["text",90,"2-3,5"]'


def test_lines_and_boxes_become_regions():
    parsed = parse_response(
        f'[{VALID_ROW},["Section Header",0.5,1],["picture",70,[-3,500,400,900]]]', REQUEST
    )
    assert (parsed.outcome, parsed.detail) == ("ok", "")
    assert parsed.regions.boxes.tolist() == [[100, 12, 800, 35], [100, 6, 800, 11], [0, 500, 400, 900]]
    assert parsed.regions.labels.tolist() == [0, 1, 2]
    assert parsed.regions.scores.tolist() == [0.9, 0.5, 0.7]


@pytest.mark.parametrize(
    "wrapper",
    ["```json\n[%s]\n```", "Sure [1]:\n[\n %s\n] Done.", '{"regions":[%s]}', "<think>[[1]]</think>[%s]"],
)
def test_text_around_the_array_is_ignored(wrapper):
    parsed = parse_response(wrapper % VALID_ROW, REQUEST)
    assert (parsed.outcome, len(parsed.regions)) == ("ok", 1)


@pytest.mark.parametrize(
    ("row", "expected_detail"),
    [
        ('["table",90,"1"]', "'table'"),
        ('[["text"],90,"1"]', "['text']"),
        ('["text",90,"11"]', "11"),
        ('["text",90,"0-2"]', "0-2"),
        ('["text",90,"5-2"]', "5-2"),
        ('["text",90,"1-999999999"]', "1-999999999"),
        ('["text",90,""]', "''"),
        ('["text",90,null]', "None"),
        ('["text",NaN,"1"]', "confidence nan"),
        ('["text",true,"1"]', "confidence True"),
        ('["text",101,"1"]', "confidence 101"),
        ('["text",90,[0,0,NaN,50]]', "[0, 0, nan, 50]"),
        ('["text",90,[0,0,5000,50]]', "[0, 0, 5000, 50]"),
        ('["text",90,[10,11,14,15]]', "[10, 11, 14, 15]"),
        ('["text",90,[1,12]]', "12"),
        ('["text",90,[50,0,10,50]]', "[50, 0, 10, 50]"),
        ('["text",90]', "[class, confidence"),
        ('{"class":"text"}', "[class, confidence"),
    ],
)
def test_invalid_row_is_reported_and_skipped(row, expected_detail):
    parsed = parse_response(f"[{VALID_ROW},{row}]", REQUEST)
    assert (parsed.outcome, len(parsed.regions)) == ("partial", 1)
    assert parsed.detail.startswith("region 2") and expected_detail in parsed.detail
    parsed_without_valid_row = parse_response(f"[{row}]", REQUEST)
    assert (parsed_without_valid_row.outcome, parsed_without_valid_row.regions) == ("invalid", None)


def test_duplicate_rows_are_dropped():
    parsed = parse_response(f"[{','.join([VALID_ROW] * 50)}]", REQUEST)
    assert (parsed.outcome, len(parsed.regions)) == ("partial", 1)
    *errors, summary = parsed.detail.split("; ")
    assert len(errors) == 5 and "44" in summary


@pytest.mark.parametrize(
    ("response", "outcome"),
    [(f'[{VALID_ROW},["text",80,"7-', "cut-off"), (f"[{VALID_ROW},]", "bad-json"), (VALID_ROW, "bad-json")],
)
def test_complete_rows_of_a_malformed_array_are_kept(response, outcome):
    parsed = parse_response(response, REQUEST)
    assert (parsed.outcome, parsed.regions.boxes.tolist()) == (outcome, [[100, 12, 800, 35]])


@pytest.mark.parametrize(
    "response", ["", "I cannot help.", "null", '{"errors": []}', "x = [] # todo", "[" * 5000]
)
def test_unparseable_response_gives_none(response):
    assert parse_response(response, REQUEST).regions is None


@pytest.mark.parametrize("response", ["[]", "```json\n[ ]\n```", '{"regions": []}'])
def test_empty_array_gives_empty_regions(response):
    parsed = parse_response(response, REQUEST)
    assert (parsed.outcome, len(parsed.regions)) == ("ok", 0)


def test_corrupted_responses_give_only_valid_regions():
    rng = random.Random(0)
    for _ in range(1000):
        response = list(f'[{VALID_ROW},["picture",70,[10,500,400,900]]]')
        for _ in range(rng.randint(1, 4)):
            response[rng.randrange(len(response))] = rng.choice(
                [*'[]{}",-09.', "", "1e999", "NaN", "9" * 5000]
            )
        regions = parse_response("".join(response), REQUEST).regions
        if regions is not None:
            assert (compute_box_areas(regions.boxes) > 0).all()
            assert ((regions.boxes >= 0) & (regions.boxes <= 1280)).all()
            assert ((regions.scores >= 0) & (regions.scores <= 1)).all()


DRAFT = '[["picture",50,"1"]]'


@pytest.mark.parametrize(
    "reasoning",
    [
        f"Perhaps {DRAFT}. No.</think>",
        f"<thinking>{DRAFT}</thinking>",
        f"[THINK]{DRAFT}[/THINK]",
        f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant<|channel|>final<|message|>",
        f"analysis{DRAFT}assistantfinal",
    ],
)
def test_draft_in_the_reasoning_is_ignored(reasoning):
    parsed = parse_response(f"{reasoning}[{VALID_ROW}]", REQUEST)
    assert (parsed.outcome, parsed.regions.labels.tolist()) == ("ok", [0])
    assert parse_response(reasoning, REQUEST).regions is None


@pytest.mark.parametrize("opening_tag", ["<think>", ""])
def test_draft_in_truncated_reasoning_is_ignored(opening_tag):
    parsed = parse_response(f"{opening_tag}Let me try {DRAFT}. But line", REQUEST, is_truncated=True)
    assert (parsed.outcome, parsed.regions) == ("cut-off", None)


@pytest.mark.parametrize("prefix", ["", "```json\n", "The regions:\n", "Let me see.</think>Here "])
def test_complete_rows_of_a_truncated_answer_are_kept(prefix):
    parsed = parse_response(f'{prefix}[{VALID_ROW},["te', REQUEST, is_truncated=True)
    assert (parsed.outcome, len(parsed.regions)) == ("cut-off", 1)


@pytest.mark.parametrize(
    ("location", "expected_box"),
    [
        ("[10,11,14,15]", [100, 60, 800, 95]),
        ("[10,11,40,41]", [100, 60, 800, 251]),
        ("[1,2,3,4]", [100, 6, 800, 29]),
        ("[7]", [100, 42, 800, 47]),
        ("[1,2,3,4,5]", [100, 6, 800, 35]),
        ('["1-2",3,"4",5]', [100, 6, 800, 35]),
        ("[10,20,50,60]", [10, 20, 50, 60]),
        ("[10,11,300,301]", [10, 11, 300, 301]),
    ],
)
def test_array_is_read_as_line_numbers_unless_it_is_a_plausible_box(location, expected_box):
    parsed = parse_response(
        f'[["text",90,{location}]]', LlmRequest.from_content(build_prose_page(99), CLASSES)
    )
    assert (parsed.outcome, parsed.regions.boxes.tolist()) == ("ok", [expected_box])


@pytest.mark.parametrize(
    ("confidences", "expected_scores"),
    [([90, 1], [0.9, 0.01]), ([1], [0.01]), ([90.5, 1.0], [0.905, 0.01]), ([0.9, 1], [0.9, 1]), ([1.0], [1])],
)
def test_confidence_1_follows_the_scale_of_the_response(confidences, expected_scores):
    rows = ",".join(f'["text",{value},"{number}"]' for number, value in enumerate(confidences, 1))
    assert parse_response(f"[{rows}]", REQUEST).regions.scores.tolist() == pytest.approx(expected_scores)
