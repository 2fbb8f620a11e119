from overlay_yaml import overlaid


def test_mappings_merge_lists_are_replaced_and_a_mapping_changes_each_item_of_a_list():
    base = {"a": {"kept": 1, "list": [1, 2]}, "anchors": [{"size": 1}, {"size": 2}]}
    changes = {"a": {"list": [3]}, "anchors": {"stride": 4}, "new": {"b": 5}}
    assert overlaid(base, changes) == {
        "a": {"kept": 1, "list": [3]},
        "anchors": [{"size": 1, "stride": 4}, {"size": 2, "stride": 4}],
        "new": {"b": 5},
    }
