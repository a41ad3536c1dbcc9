from cx_pipeline_tests.support.archives import HOUR, event

LATER = "2026-03-28T09"


def test_fields(site, ask):
    site.put("a", [event({"s": 1, "k.x": True}), event({"s": 2, "by": {"1234567": 1, "7654321": 2}}, "cart")])
    site.build()
    site.put("a", [event({"s": "timeout"}), event({"s": 0.5})], hour=LATER)
    site.build(LATER)
    assert [tuple(row.values()) for row in ask("fields")] == [
        ("data.by.*", "overflow", "long", ["cart"], HOUR, None, None, []),
        ("data.s", "data__s", "double", ["cart", "shop"], HOUR, 3, 0.75, ["string"]),
        ("data.s", "data__s__string", "string", ["shop"], LATER, 1, 0.25, ["double"]),
        ('data["k.x"]', "data__k_x", "boolean", ["shop"], HOUR, 1, 0.25, []),
    ]
    for words, paths in {
        ("K_X",): ['data["k.x"]'],
        ('*["k.?"]',): ['data["k.x"]'],
        ("by", "--each-key"): ['data.by["1234567"]', 'data.by["7654321"]'],
        ("nothing",): [],
        ("--last", "1h"): [],
    }.items():
        assert [row["path"] for row in ask("fields", *words)] == paths
