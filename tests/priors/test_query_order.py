from docengine.priors.query_order import select_training_page_ids, sort_pages_for_querying
from docengine.structures.page import Page


def build_page(name, split="unlabelled", shard=0):
    return Page(name, name, name[0], 1, 1, "", 0, False, split, shard=shard)


def get_query_order(pages, uncertainties, queried_page_ids=()):
    return [
        page.name
        for page in sort_pages_for_querying(
            [(page, uncertainties.get(page.name, 0)) for page in pages], queried_page_ids
        )
    ]


def test_order_is_round_robin_by_document_with_queried_pages_first():
    pages = [
        build_page("t1", "test"),
        build_page("l1", "labelled"),
        *map(build_page, ["a1", "a2", "b1", "b2"]),
    ]
    uncertainties = {"a1": 8, "a2": 9, "b1": 2, "b2": 1}
    assert get_query_order(pages, uncertainties) == ["a2", "b1", "a1", "b2", "l1", "t1"]
    assert get_query_order(pages, uncertainties, ["gone", "b2", "t1"]) == ["b2", "t1", "a2", "b1", "a1", "l1"]


def test_labelled_pages_are_interleaved_with_unlabelled_pages():
    pages = [*(build_page(f"a{n}") for n in range(200)), *(build_page(f"l{n}", "labelled") for n in range(3))]
    assert [index for index, name in enumerate(get_query_order(pages, {})) if name[0] == "l"] == [50, 53, 56]


def test_training_pages_change_when_added_pages_double_them_or_the_budget_changes():
    original, added = (
        [build_page(f"a{n}") for n in range(4)],
        [build_page(f"b{n}", shard=1) for n in range(3)],
    )
    initial_ids = select_training_page_ids([build_page("l1", "labelled"), *original[:3]], [])
    assert initial_ids == ["a0", "a1", "a2"]
    assert select_training_page_ids([*added[:2], *original[:3]], initial_ids) == initial_ids
    assert len(select_training_page_ids([*original[:3], *added], initial_ids)) == 6
    assert select_training_page_ids(original, initial_ids) == ["a0", "a1", "a2", "a3"]
    assert select_training_page_ids(original[1:3], initial_ids) == ["a1", "a2"]
