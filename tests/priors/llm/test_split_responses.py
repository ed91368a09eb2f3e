from docengine.priors.llm.prompt import LlmRequest
from docengine.priors.llm.response_parsing import merge_split_responses, parse_response
from tests.priors.llm.pages import CLASSES, build_prose_page

REQUEST = LlmRequest.from_content(build_prose_page(20), CLASSES)  # its halves show lines 1 to 10 and 7 to 20


def merge_responses(*responses):
    halves = (
        parse_response(response, half).regions
        for response, half in zip(responses, REQUEST.halves, strict=True)
    )
    regions = merge_split_responses(REQUEST, *halves)
    return list(zip(regions.labels.tolist(), regions.boxes[:, [1, 3]].tolist(), strict=True))


def test_region_across_the_split_is_merged():
    regions = merge_responses('[["text",90,"1-2"],["text",90,"3-10"]]', '[["text",70,"7-20"]]')
    assert regions == [(0, [6, 17]), (0, [18, 125])]


def test_regions_adjacent_at_the_split_are_not_merged():
    regions = merge_responses(
        '[["text",90,"1-8"],["text",90,"9-10"]]', '[["picture",90,"7-8"],["text",90,"9-20"]]'
    )
    assert regions == [(0, [6, 53]), (0, [54, 125])]


def test_box_in_both_halves_is_deduplicated():
    assert merge_responses(*['[["picture",90,[0,500,400,900]]]'] * 2) == [(2, [500, 900])]


def test_empty_halves_give_an_empty_page():
    assert merge_responses("[]", "[]") == []
